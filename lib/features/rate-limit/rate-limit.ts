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
  /** Takes up to `wanted` starts from the budget that all instances share. */
  take(wanted: number): Promise<{ granted: number; reopensIn: number }>;
  onError(this: void, error: Error): void;
}

/** The charge step returns this to the outer step when the budget is spent. It never leaves the outer step. */
const NOT_YET: Outcome = Object.freeze({ kind: 'retry', delay: 0 });
const CLOSED_AFTER_FAILURE = 250;

/**
 * Starts a message only once it is charged to the shared budget, and stops its worker from pulling while the budget is
 * spent. A charge before the pull, or before any other wait, would let messages save up starts and run in a burst. So
 * `charge` comes after those waits. A message that it refuses returns to this outer step, where it holds nothing.
 */
export class RateLimit implements Step {
  /** Listeners that are called when the worker may pull more messages. */
  readonly onRoom: (() => void)[] = [];
  readonly charge: Step = { intercept: (held, next) => this.chargeMessage(held, next) };
  private readonly awaitingBudget = new Queue<() => void>();
  private readonly awaitingCharge = new Queue<(isCharged: boolean) => void>();
  private readonly uncharged = new Set<HeldMessage>();
  private readonly loop: Loop;
  private closedUntil = -Infinity;

  constructor(private readonly parts: RateLimitParts) {
    this.loop = new Loop(parts.clock, () => this.serveWaiting(), parts.onError);
    parts.draining.addEventListener('abort', () => {
      void this.loop.stop();
      this.refuseAll();
      for (const resolve of this.awaitingBudget.takeAll()) resolve();
    });
  }

  private get isClosed(): boolean {
    return this.parts.clock.now() < this.closedUntil;
  }

  room(requested: number): number {
    return this.uncharged.size === 0 && !this.isClosed ? this.parts.max - requested : 0;
  }

  async intercept(held: HeldMessage, next: () => Promise<Outcome>): Promise<Outcome> {
    this.uncharged.add(held);
    try {
      while (!this.parts.draining.aborted) {
        const outcome = this.isClosed ? await this.waitUntilOpen(held) : await next();
        if (outcome !== NOT_YET) return outcome;
      }
      return HAND_BACK;
    } finally {
      if (this.uncharged.delete(held)) this.loop.wake();
    }
  }

  private async waitUntilOpen(held: HeldMessage): Promise<Outcome> {
    held.beginWait();
    this.loop.wake();
    await new Promise<void>((resolve) => this.awaitingBudget.push(resolve));
    held.endWait(this.parts.clock.now());
    return NOT_YET;
  }

  private async chargeMessage(held: HeldMessage, next: () => Promise<Outcome>): Promise<Outcome> {
    if (this.isClosed || this.parts.draining.aborted) return NOT_YET;
    this.loop.wake();
    if (!(await new Promise((resolve) => this.awaitingCharge.push(resolve)))) return NOT_YET;
    this.uncharged.delete(held);
    this.loop.wake();
    held.endWait(this.parts.clock.now());
    return next();
  }

  private refuseAll(): void {
    for (const resolve of this.awaitingCharge.takeAll()) resolve(false);
  }

  private async serveWaiting(): Promise<number> {
    const { clock } = this.parts;
    if (this.awaitingCharge.size > 0) await this.takeFromBudget();
    if (this.isClosed) return this.closedUntil - clock.now();
    for (const resolve of this.awaitingBudget.takeAll()) resolve();
    if (this.awaitingCharge.size > 0) return 0;
    if (this.uncharged.size === 0) for (const wake of this.onRoom) wake();
    return Infinity;
  }

  private async takeFromBudget(): Promise<void> {
    let taken = { granted: 0, reopensIn: CLOSED_AFTER_FAILURE };
    try {
      taken = await this.parts.take(this.awaitingCharge.size);
    } finally {
      this.closedUntil = this.parts.clock.now() + taken.reopensIn;
      for (let count = 0; count < taken.granted; count++) this.awaitingCharge.shift()?.(true);
      if (taken.reopensIn > 0) this.refuseAll();
    }
  }
}
