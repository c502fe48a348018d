import { HAND_BACK, type Outcome } from '../../core/delivery/delivery.js';
import type { HeldMessage } from '../../core/delivery/held-message.js';
import type { Step } from '../../core/delivery/pipeline.js';
import type { Clock } from '../../util/clock.js';
import { Loop } from '../../util/loop.js';
import { Queue } from '../../util/queue.js';

export interface RateLimitParts {
  readonly max: number;
  readonly clock: Clock;
  readonly draining: AbortSignal;
  /** Takes up to so many starts from the budget that all instances share. */
  take(wanted: number): Promise<{ granted: number; reopensIn: number }>;
  onError(this: void, error: Error): void;
}

/** The payment's word to the outer step that the budget is spent. It never gets further. */
const NOT_YET: Outcome = Object.freeze({ kind: 'retry', delay: 0 });
const CLOSED_AFTER_FAILURE = 250;

/**
 * Lets a message start only once the shared budget has paid for it, and stops its worker from pulling while the budget is
 * spent. Paying before the pull, or before any other wait, would let messages save up starts and make them all at once.
 * So `payment` comes after those waits, and a message that it refuses goes back before them, where it holds nothing.
 */
export class RateLimit implements Step {
  /** Called when more may be pulled. */
  readonly onRoom: (() => void)[] = [];
  readonly payment: Step = { intercept: (held, next) => this.payFor(held, next) };
  private readonly untilOpen = new Queue<() => void>();
  private readonly paying = new Queue<(isPaid: boolean) => void>();
  private readonly unpaid = new Set<HeldMessage>();
  private readonly loop: Loop;
  private closedUntil = -Infinity;

  constructor(private readonly parts: RateLimitParts) {
    this.loop = new Loop(parts.clock, () => this.pass(), parts.onError);
    parts.draining.addEventListener('abort', () => {
      void this.loop.stop();
      this.refuseAll();
      for (const resolve of this.untilOpen.takeAll()) resolve();
    });
  }

  private get isClosed(): boolean {
    return this.parts.clock.now() < this.closedUntil;
  }

  room(requested: number): number {
    return this.unpaid.size === 0 && !this.isClosed ? this.parts.max - requested : 0;
  }

  async intercept(held: HeldMessage, next: () => Promise<Outcome>): Promise<Outcome> {
    this.unpaid.add(held);
    try {
      while (!this.parts.draining.aborted) {
        const outcome = this.isClosed ? await this.waitUntilOpen(held) : await next();
        if (outcome !== NOT_YET) return outcome;
      }
      return HAND_BACK;
    } finally {
      if (this.unpaid.delete(held)) this.loop.wake();
    }
  }

  private async waitUntilOpen(held: HeldMessage): Promise<Outcome> {
    held.beginWait();
    this.loop.wake();
    await new Promise<void>((resolve) => this.untilOpen.push(resolve));
    held.endWait(this.parts.clock.now());
    return NOT_YET;
  }

  private async payFor(held: HeldMessage, next: () => Promise<Outcome>): Promise<Outcome> {
    if (this.isClosed || this.parts.draining.aborted) return NOT_YET;
    this.loop.wake();
    if (!(await new Promise((resolve) => this.paying.push(resolve)))) return NOT_YET;
    this.unpaid.delete(held);
    this.loop.wake();
    held.endWait(this.parts.clock.now());
    return next();
  }

  private refuseAll(): void {
    for (const resolve of this.paying.takeAll()) resolve(false);
  }

  private async pass(): Promise<number> {
    const { clock } = this.parts;
    if (this.paying.size > 0) await this.pay();
    if (this.isClosed) return this.closedUntil - clock.now();
    for (const resolve of this.untilOpen.takeAll()) resolve();
    if (this.paying.size > 0) return 0;
    if (this.unpaid.size === 0) for (const wake of this.onRoom) wake();
    return Infinity;
  }

  private async pay(): Promise<void> {
    let taken = { granted: 0, reopensIn: CLOSED_AFTER_FAILURE };
    try {
      taken = await this.parts.take(this.paying.size);
    } finally {
      this.closedUntil = this.parts.clock.now() + taken.reopensIn;
      for (let count = 0; count < taken.granted; count++) this.paying.shift()?.(true);
      if (taken.reopensIn > 0) this.refuseAll();
    }
  }
}
