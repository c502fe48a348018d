import { ACK, type Delivery, DUPLICATE, HAND_BACK, type Outcome } from '../../../core/delivery/delivery.js';
import { Loop } from '../../../util/loop.js';
import type { Sql } from '../sql.js';
import type { StagedTable } from './table.js';

/** The maximum number of messages that are pulled between two counts of the backlog. */
const ALLOWANCE = 1024;

export interface ReceiverParts {
  readonly sql: Sql;
  readonly table: StagedTable;
  stored(): void;
  onError(this: void, error: Error): void;
}

interface Arrival {
  readonly delivery: Delivery;
  readonly settle: (outcome: Outcome) => void;
}

/** Moves a consumer's messages into the staged table, in batches, while the backlog is below `maxBacklog`. */
export class Receiver {
  /** Called when more may be pulled. */
  onRoom = (): void => {};
  private readonly loop: Loop;
  /** The backlog is counted again when the allowance drops to this value. */
  private readonly low: number;
  private waiting: Arrival[] = [];
  private allowance = 0;
  private removedSinceCount = 0;
  private countAt = -Infinity;

  constructor(private readonly parts: ReceiverParts) {
    this.low = Math.floor(Math.min(ALLOWANCE, parts.sql.settings.maxBacklog) / 2);
    this.loop = new Loop(parts.sql.context.clock, () => this.pass(), parts.onError);
    this.loop.wake();
  }

  room(held: number, requested: number): number {
    return this.allowance - held - requested;
  }

  receive(delivery: Delivery): Promise<Outcome> {
    this.loop.wake();
    return new Promise((settle) => this.waiting.push({ delivery, settle }));
  }

  /** Records that this process has removed rows. Rows that other processes remove are noticed at the next poll. */
  removed(count: number): void {
    this.removedSinceCount += count;
    if (this.allowance > this.low || this.allowance + this.removedSinceCount <= this.low) return;
    this.countAt = -Infinity;
    this.loop.wake();
  }

  close(): void {
    void this.loop.stop();
  }

  // Storing and counting never overlap, so that a count includes every batch that was subtracted from the allowance.
  private async pass(): Promise<number> {
    const { sql, table } = this.parts;
    const { clock, shutdown } = sql.context;
    if (this.waiting.length > 0) await this.store(this.waiting.splice(0));
    if (this.allowance > this.low || shutdown.draining.aborted) return Infinity;
    if (clock.now() < this.countAt) return this.countAt - clock.now();
    const { maxBacklog } = sql.settings;
    this.removedSinceCount = 0;
    this.allowance = Math.min(ALLOWANCE, maxBacklog - (await table.count(maxBacklog)));
    const hasRoom = this.allowance + this.removedSinceCount > this.low;
    this.countAt = hasRoom ? -Infinity : clock.now() + sql.pollInterval;
    this.onRoom();
    return 0;
  }

  private async store(batch: Arrival[]): Promise<void> {
    try {
      const isNew = await this.parts.table.insert(batch.map(({ delivery }) => delivery));
      this.allowance -= batch.length;
      batch.forEach(({ settle }, index) => settle(isNew[index] ? ACK : DUPLICATE));
      this.parts.stored();
    } catch (error) {
      this.waiting.unshift(...batch);
      if (this.parts.sql.context.shutdown.draining.aborted) {
        for (const { settle } of this.waiting.splice(0)) settle(HAND_BACK);
      }
      throw error;
    }
  }
}
