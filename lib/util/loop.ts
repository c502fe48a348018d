import { AsyncResource } from 'node:async_hooks';
import { type Clock, pauseAfter } from './clock.js';
import { toError } from './error-text.js';

/**
 * Background work that runs one pass at a time: when it is woken, and when the last pass asked for the next.
 * Wakes that come during a pass make one more. After a failure it pauses, whatever wakes it.
 */
export class Loop {
  private running: Promise<void> | undefined;
  private cancelTimer: (() => void) | undefined;
  private isWanted = false;
  private isPausing = false;
  private isStopped = false;
  private failures = 0;
  /** Not in the async context of whoever woke it, whose trace it would join for good. */
  private readonly start = AsyncResource.bind(() => this.run());

  constructor(
    private readonly clock: Clock,
    /** Gives the milliseconds until the next pass, which may be `Infinity`. */
    private readonly pass: () => Promise<number>,
    private readonly onError: (error: Error) => void,
  ) {}

  wake(): void {
    if (this.isStopped || this.isPausing) return;
    this.isWanted = true;
    // Not at once, so that all which arrives together is taken together.
    this.running ??= Promise.resolve().then(this.start);
  }

  /** Resolves when the pass under way, if there is one, has ended. */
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
