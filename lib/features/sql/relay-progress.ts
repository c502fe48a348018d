import type { RelayTrouble } from './database-status.js';
import { finishesWithin } from '../../util/clock.js';
import { readWait, type Wait } from './outbox-table.js';
import type { Sql } from './sql.js';
import { reasonOf } from './sql-state.js';

const READ_TIMEOUT = 2000;
const NO_ANSWER = 'the database does not answer';
/** A batch that waits out the timeout of its publishes takes about this long. */
const LONG_BATCH = 3000;

/** What keeps this instance's relay from finishing a batch. */
interface Obstacle {
  readonly since: number;
  reason: string;
  /** False for what is normal while it is short, such as another instance's turn. */
  isFailure: boolean;
}

/** Tells whether the outbox moves. The table decides, so that every instance sees a stall whichever has caused it. */
export class RelayProgress {
  private obstacle: Obstacle | undefined;
  /** Rows are stamped when their transaction begins, so this keeps a long transaction or a start from looking like a stall. */
  private wasFineAt: number;
  /** The last batch found no row, so until the next one there is no need to ask the database. */
  private isIdle = false;
  /** One at a time, or checks would fill the pool while the table is locked. */
  private reading: Promise<Wait | undefined> | undefined;

  constructor(private readonly sql: Sql) {
    this.wasFineAt = this.now;
  }

  /** For how long this instance has not finished a batch that it wanted to. */
  get blockedFor(): number {
    return this.now - (this.obstacle?.since ?? this.now);
  }

  private get now(): number {
    return this.sql.context.clock.now();
  }

  batchBegan(): void {
    if (this.isIdle) this.wasFineAt = this.now;
    this.isIdle = false;
    this.obstacle ??= { since: this.now, reason: NO_ANSWER, isFailure: false };
  }

  blocked(reason: string, isFailure: boolean): void {
    this.obstacle = { since: this.obstacle?.since ?? this.now, reason, isFailure };
  }

  batchEnded({ hasSent, wasEmpty }: { hasSent: boolean; wasEmpty: boolean }): void {
    this.obstacle = undefined;
    this.isIdle = wasEmpty;
    if (hasSent) this.wasFineAt = this.now;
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
    if (wait) return { millis: Math.min(wait.millis, this.now - this.wasFineAt), reason: this.reasonFor(wait) };
    this.wasFineAt = this.now;
    return undefined;
  }

  private reasonFor({ lastFailure }: Wait): string {
    const { obstacle } = this;
    if (obstacle?.isFailure) return obstacle.reason;
    if (!lastFailure) return obstacle?.reason ?? 'rows wait for its next batch';
    const failure = `row ${lastFailure.row} could not be published (${lastFailure.error})`;
    return obstacle && this.blockedFor > LONG_BATCH ? `${obstacle.reason}, and ${failure}` : failure;
  }
}
