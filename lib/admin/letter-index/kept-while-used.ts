const IDLE_TIME = 5 * 60_000;

/** Holds a cache that is created on first use, and dropped after five minutes without use. */
export class KeptWhileUsed<T> {
  private value: T | undefined;
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly create: () => T) {}

  get(): T {
    clearTimeout(this.timer);
    // The transport's clock is not used, because its timers keep the process alive.
    this.timer = setTimeout(() => (this.value = undefined), IDLE_TIME).unref();
    return (this.value ??= this.create());
  }

  /** Returns the cache only if it exists. */
  peek(): T | undefined {
    return this.value && this.get();
  }
}
