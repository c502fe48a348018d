import type { Clock } from '../util/clock.js';

interface Timer {
  readonly dueAt: number;
  readonly callback: () => void;
}

/** A clock that stands still until it is moved. */
export class ManualClock implements Clock {
  // Timers that are due at the same time fire in the order in which they were set.
  private readonly timers = new Set<Timer>();

  constructor(private time: number) {}

  now(): number {
    return this.time;
  }

  after(millis: number, callback: () => void): () => void {
    const timer = { dueAt: this.time + millis, callback };
    this.timers.add(timer);
    return () => this.timers.delete(timer);
  }

  /**
   * Moves to the next time at which timers are due and fires them, or else moves to `limit`. Returns true if any fired.
   */
  step(limit: number): boolean {
    let dueAt = Infinity;
    for (const timer of this.timers) dueAt = Math.min(dueAt, timer.dueAt);
    if (dueAt > limit || dueAt === Infinity) {
      if (limit < Infinity) this.time = Math.max(this.time, limit);
      return false;
    }
    this.time = Math.max(this.time, dueAt);
    for (const timer of [...this.timers]) {
      if (timer.dueAt <= dueAt && this.timers.delete(timer)) timer.callback();
    }
    return true;
  }
}
