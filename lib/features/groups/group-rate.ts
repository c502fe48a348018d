import type { Clock } from '../../util/clock.js';
import { type Rate, type Starts, takeStarts } from '../rate-limit/rate-window.js';

/**
 * One group's rate limit. A start is reserved when the group takes its turn, and counted only when the handler is about
 * to run. Otherwise messages that wait in between, as for a transaction, would save up starts and run in a burst.
 */
export class GroupRate {
  private reserved = 0;
  private lastWrite: Promise<void> = Promise.resolve();
  /** The write that has not begun, which all starts until then share. */
  private nextWrite: Promise<void> | undefined;

  constructor(
    private readonly rate: Rate,
    private readonly clock: Clock,
    private starts: Starts,
    private readonly write: (starts: () => Starts) => Promise<void>,
  ) {}

  /** The time until a start can be reserved. It is `Infinity` if only reservations are in the way. */
  get opensIn(): number {
    const { rate, reserved } = this;
    const now = this.clock.now();
    if (takeStarts(this.starts, rate, now, reserved + 1).granted > reserved) return 0;
    const oldest = this.starts.find(([time]) => time > now - rate.per);
    return oldest ? Math.ceil(oldest[0] + rate.per - now) : Infinity;
  }

  reserve(): void {
    this.reserved++;
  }

  /** Gives back a reservation whose message did not start. */
  release(): void {
    this.reserved--;
  }

  /** Turns a reservation into a start. The start is stored first, so that it still counts after a crash. */
  async charge(): Promise<void> {
    await (this.nextWrite ??= this.lastWrite.then(() => {
      this.nextWrite = undefined;
      return (this.lastWrite = this.write(() => this.startsWith(this.reserved)));
    }));
    this.starts = this.startsWith(1);
    this.reserved--;
  }

  private startsWith(count: number): Starts {
    return takeStarts(this.starts, this.rate, this.clock.now(), count).starts;
  }
}
