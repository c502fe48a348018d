/** Lets any number of callers wait until their owner is idle. The owner calls `check` whenever it may have become so. */
export class IdleWaiters {
  private readonly waiters: (() => void)[] = [];

  constructor(private readonly isIdle: () => boolean) {}

  /** Resolves at once if the owner is idle, and otherwise at the first `check` that finds it idle. It has no timeout. */
  wait(): Promise<void> {
    return this.isIdle() ? Promise.resolve() : new Promise((resolve) => this.waiters.push(resolve));
  }

  /** Cheap enough for every message: `isIdle` is only called while somebody waits. */
  check(): void {
    if (this.waiters.length === 0 || !this.isIdle()) return;
    for (const resolve of this.waiters.splice(0)) resolve();
  }
}
