/**
 * Makes `instanceof` accept the same class from another copy of this package, because the CJS and the ESM build can
 * both be loaded. Subclasses keep the ordinary test.
 */
export function brand(type: { prototype: object }, name: string): void {
  const symbol = Symbol.for(`nest-jetstream.${name}`);
  Object.defineProperty(type.prototype, symbol, { value: true });
  Object.defineProperty(type, Symbol.hasInstance, {
    value(this: unknown, value: unknown): boolean {
      if (this !== type) return Function.prototype[Symbol.hasInstance].call(this, value);
      return typeof value === 'object' && value !== null && symbol in value;
    },
  });
}
