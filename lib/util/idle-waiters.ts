/**
 * Lets any number of callers wait until the owner is idle. The owner calls `check` whenever it may have become idle.
 */
export class IdleWaiters {
  private readonly waiters: (() => void)[] = [];

  constructor(private readonly isIdle: () => boolean) {}

  /**
   * Resolves immediately if the owner is idle, or else at the first `check` that finds it idle. There is no timeout.
   */
  wait(): Promise<void> {
    return this.isIdle() ? Promise.resolve() : new Promise((resolve) => this.waiters.push(resolve));
  }

  /**
   * Wakes the waiters if the owner is idle. It is cheap enough for every message: with no waiters it skips `isIdle`.
   */
  check(): void {
    if (this.waiters.length === 0 || !this.isIdle()) return;
    for (const resolve of this.waiters.splice(0)) resolve();
  }
}
