import { retryUntilSuccess } from '../../util/retry.js';
import type { Context } from '../context.js';
import { HAND_BACK, type Outcome } from '../delivery/delivery.js';
import type { HeldMessage } from '../delivery/held-message.js';
import type { Step } from '../delivery/pipeline.js';
import type { ControlStore } from '../storage/control-store.js';

/**
 * Sets each message's epoch, which is part of the records of finished work. No message starts with an epoch that was
 * read more than `epochLifetime` ago. So a raised epoch reaches every worker within that time.
 */
export class EpochStep implements Step {
  private epoch = 0;
  private readAt = -Infinity;
  private reading: Promise<boolean> | undefined;

  constructor(
    private readonly context: Context,
    private readonly control: ControlStore,
    private readonly consumer: string,
  ) {}

  intercept(held: HeldMessage, next: () => Promise<Outcome>): Promise<Outcome> {
    // A staged message keeps the epoch in which it was received.
    if (held.epoch !== undefined) return next();
    if (this.readAt <= this.oldestTrusted) return this.afterReading(held, next);
    held.epoch = this.epoch;
    return next();
  }

  /** Returns the epoch of work that starts now, or `undefined` if shutdown began before it could be read. */
  async current(): Promise<number | undefined> {
    const oldest = this.oldestTrusted;
    if (this.readAt > oldest) return this.epoch;
    do {
      this.reading ??= this.read().finally(() => (this.reading = undefined));
      if (!(await this.reading)) return undefined;
    } while (this.readAt < oldest);
    return this.epoch;
  }

  private get oldestTrusted(): number {
    return this.context.clock.now() - this.context.timings.epochLifetime;
  }

  private async afterReading(held: HeldMessage, next: () => Promise<Outcome>): Promise<Outcome> {
    held.epoch = await this.current();
    return held.epoch === undefined ? HAND_BACK : next();
  }

  /** Returns false if shutdown began before the epoch could be read. */
  private async read(): Promise<boolean> {
    const { clock, notifier, shutdown } = this.context;
    const { consumer } = this;
    const report = (error: Error): void => notifier.report(error, { source: 'idempotency', consumer });
    const read = await retryUntilSuccess(clock, shutdown.draining, report, async () => {
      const startedAt = clock.now();
      this.epoch = await this.control.epoch(consumer);
      this.readAt = startedAt;
    });
    return read !== undefined;
  }
}
