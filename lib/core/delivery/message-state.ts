/** A value that one part of the transport keeps for each message. Only code that has this object can reach it. */
export class MessageState<T> {
  private readonly key: symbol;

  constructor(name: string) {
    // The key is registered, because an application can load both the CommonJS and the ES module build of the package.
    this.key = Symbol.for(`nest-jetstream.message.${name}`);
  }

  get(message: object): T | undefined {
    return (message as Record<symbol, T | undefined>)[this.key];
  }

  set<Value extends T | undefined>(message: object, value: Value): Value {
    (message as Record<symbol, T | undefined>)[this.key] = value;
    return value;
  }
}
