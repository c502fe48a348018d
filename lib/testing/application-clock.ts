import type { Clock } from '../util/clock.js';
import { ManualClock } from './manual-clock.js';

interface Timer {
  readonly dueAt: number;
  readonly callback: () => void;
}

/** One application's view of the shared clock. */
export class ApplicationClock implements Clock {
  /** The waiting timers, each with the function that cancels it on the source. */
  private readonly timers = new Map<Timer, () => void>();

  constructor(private source: ManualClock) {}

  now(): number {
    return this.source.now();
  }

  after(millis: number, callback: () => void): () => void {
    const timer = { dueAt: this.now() + millis, callback };
    this.schedule(timer, millis);
    return () => {
      this.timers.get(timer)?.();
      this.timers.delete(timer);
    };
  }

  /**
   * Moves the application's timers to a clock of its own, and returns that. A shutdown can then skip ahead without
   * running the retries and timeouts of the other applications.
   */
  detach(): ManualClock {
    this.source = new ManualClock(this.now());
    for (const [timer, cancel] of this.timers) {
      cancel();
      this.schedule(timer, timer.dueAt - this.now());
    }
    return this.source;
  }

  private schedule(timer: Timer, millis: number): void {
    const cancel = this.source.after(millis, () => {
      this.timers.delete(timer);
      timer.callback();
    });
    this.timers.set(timer, cancel);
  }
}
