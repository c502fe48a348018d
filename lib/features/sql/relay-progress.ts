import type { RelayTrouble } from './database-status.js';
import { finishesWithin } from '../../util/clock.js';
import { withoutPasswords } from '../../util/text.js';
import { readWait, type Wait } from './outbox-table.js';
import type { Sql } from './sql.js';
import { reasonOf } from './sql-state.js';

const READ_TIMEOUT = 2000;
const NO_ANSWER = 'the database does not answer';
/** A batch whose publishes time out takes about this long. */
const LONG_BATCH = 3000;

/** What keeps this instance's relay from finishing a batch. */
interface Obstacle {
  readonly since: number;
  reason: string;
  /** False for a cause that is normal for a short time, such as another instance holding the relay lock. */
  isFailure: boolean;
}

/**
 * Tracks whether the outbox makes progress. It reads the table, so that every instance sees a stall, whichever one
 * caused it.
 */
export class RelayProgress {
  private obstacle: Obstacle | undefined;
  /**
   * When the relay was last known to be healthy. A row has the start time of its transaction, so without this a long
   * transaction or a start-up would look like a stall.
   */
  private lastHealthyAt: number;
  /** True if the last batch found no row. Until the next batch, there is no need to ask the database. */
  private isIdle = false;
  /** The running read, which health checks share. Otherwise they would fill the pool while the table is locked. */
  private reading: Promise<Wait | undefined> | undefined;

  constructor(private readonly sql: Sql) {
    this.lastHealthyAt = this.now;
  }

  /** How long this instance has been unable to finish a batch. */
  get blockedFor(): number {
    return this.now - (this.obstacle?.since ?? this.now);
  }

  private get now(): number {
    return this.sql.context.clock.now();
  }

  batchBegan(): void {
    if (this.isIdle) this.lastHealthyAt = this.now;
    this.isIdle = false;
    this.obstacle ??= { since: this.now, reason: NO_ANSWER, isFailure: false };
  }

  blocked(reason: string, isFailure: boolean): void {
    this.obstacle = { since: this.obstacle?.since ?? this.now, reason, isFailure };
  }

  batchEnded({ hasSent, wasEmpty }: { hasSent: boolean; wasEmpty: boolean }): void {
    this.obstacle = undefined;
    this.isIdle = wasEmpty;
    if (hasSent) this.lastHealthyAt = this.now;
  }

  async trouble(): Promise<RelayTrouble | undefined> {
    if (this.isIdle) return undefined;
    let wait: Wait | undefined;
    try {
      const reading = (this.reading ??= readWait(this.sql).finally(() => (this.reading = undefined)));
      if (!(await finishesWithin(this.sql.context.clock, READ_TIMEOUT, reading))) throw new Error(NO_ANSWER);
      wait = await reading;
    } catch (error) {
      return { millis: this.blockedFor, reason: reasonOf(error) };
    }
    if (wait) return { millis: Math.min(wait.millis, this.now - this.lastHealthyAt), reason: this.reasonFor(wait) };
    this.lastHealthyAt = this.now;
    return undefined;
  }

  private reasonFor({ lastFailure }: Wait): string {
    const { obstacle } = this;
    if (obstacle?.isFailure) return obstacle.reason;
    if (!lastFailure) return obstacle?.reason ?? 'rows wait for its next batch';
    const failure = `row ${lastFailure.row} could not be published (${withoutPasswords(lastFailure.error)})`;
    return obstacle && this.blockedFor > LONG_BATCH ? `${obstacle.reason}, and ${failure}` : failure;
  }
}
