import { HAND_BACK, type Outcome } from '../delivery/delivery.js';
import type { HeldMessage } from '../delivery/held-message.js';
import type { Step } from '../delivery/pipeline.js';
import { retryUntilSuccess } from '../../util/retry.js';
import type { Services } from './services.js';

/** No message starts on an older reading, so an operator who raises the epoch and waits this long has told every worker. */
export const EPOCH_LIFETIME = 1000;

/** Gives each message its consumer's epoch, under which finished work is remembered. */
export class EpochStep implements Step {
  private epoch = 0;
  private readAt = -Infinity;
  private reading: Promise<boolean> | undefined;

  constructor(
    private readonly services: Services,
    private readonly consumer: string,
  ) {}

  intercept(held: HeldMessage, next: () => Promise<Outcome>): Promise<Outcome> {
    // A staged message has the epoch that it was received in.
    if (held.epoch !== undefined) return next();
    if (this.services.hasManualClock) this.readAt = -Infinity;
    const oldest = this.services.clock.now() - EPOCH_LIFETIME;
    if (this.readAt < oldest) return this.afterReading(oldest, held, next);
    held.epoch = this.epoch;
    return next();
  }

  private async afterReading(oldest: number, held: HeldMessage, next: () => Promise<Outcome>): Promise<Outcome> {
    while (this.readAt < oldest) {
      if (!(await (this.reading ??= this.read().finally(() => (this.reading = undefined))))) return HAND_BACK;
    }
    held.epoch = this.epoch;
    return next();
  }

  private async read(): Promise<boolean> {
    const { clock, control, notifier, shutdown } = this.services;
    const { consumer } = this;
    const report = (error: Error): void => notifier.report(error, { source: 'idempotency', consumer });
    const read = await retryUntilSuccess(clock, shutdown.draining, report, async () => {
      const startedAt = clock.now();
      [this.epoch, this.readAt] = [await control.epoch(consumer), startedAt];
    });
    return read !== undefined;
  }
}
