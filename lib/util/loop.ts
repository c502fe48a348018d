import { AsyncResource } from 'node:async_hooks';
import { type Clock, pauseAfter } from './clock.js';
import { toError } from './error-text.js';

/**
 * Runs background work one pass at a time: on `wake`, and after the delay that the last pass returned. Any wakes during
 * a pass cause one more pass. After a failure it backs off, and ignores wakes until the pause ends.
 */
export class Loop {
  private running: Promise<void> | undefined;
  private cancelTimer: (() => void) | undefined;
  private isWanted = false;
  private isPausing = false;
  private isStopped = false;
  private failures = 0;
  /** Bound to the loop's own async context, because otherwise the loop would stay in the trace of whoever woke it. */
  private readonly start = AsyncResource.bind(() => this.run());

  constructor(
    private readonly clock: Clock,
    /** Runs one pass, and returns the milliseconds until the next one, which may be `Infinity`. */
    private readonly pass: () => Promise<number>,
    private readonly onError: (error: Error) => void,
  ) {}

  wake(): void {
    if (this.isStopped || this.isPausing) return;
    this.isWanted = true;
    // The pass starts in a microtask, so that work which arrives together is handled in one pass.
    this.running ??= Promise.resolve().then(this.start);
  }

  /** Stops the loop, and resolves when any pass in progress has ended. */
  async stop(): Promise<void> {
    this.isStopped = true;
    this.cancelTimer?.();
    await this.running;
  }

  private async run(): Promise<void> {
    this.cancelTimer?.();
    let delay = 0;
    while ((this.isWanted || delay <= 0) && !this.isStopped && !this.isPausing) {
      this.isWanted = false;
      try {
        delay = await this.pass();
        this.failures = 0;
      } catch (error) {
        this.isPausing = true;
        delay = pauseAfter(++this.failures);
        this.onError(toError(error));
      }
    }
    this.running = undefined;
    if (this.isStopped || delay === Infinity) return;
    this.cancelTimer = this.clock.after(delay, () => {
      this.isPausing = false;
      this.wake();
    });
  }
}
