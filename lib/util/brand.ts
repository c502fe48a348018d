/**
 * Makes `instanceof` accept the same class of another copy of this package, as the CJS and the ESM copy can both be
 * loaded. Subclasses keep the ordinary test.
 */
export function brand(type: { prototype: object }, name: string): void {
  const mark = Symbol.for(`nest-jetstream.${name}`);
  Object.defineProperty(type.prototype, mark, { value: true });
  Object.defineProperty(type, Symbol.hasInstance, {
    value(this: unknown, value: unknown): boolean {
      if (this !== type) return Function.prototype[Symbol.hasInstance].call(this, value);
      return typeof value === 'object' && value !== null && mark in value;
    },
  });
}
