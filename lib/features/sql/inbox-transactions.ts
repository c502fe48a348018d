import { later, type Outcome } from '../../core/delivery/delivery.js';
import type { HeldMessage } from '../../core/delivery/held-message.js';
import { NonRetryableError } from '../../core/errors.js';
import { pauseAfter } from '../../util/clock.js';
import { deleteRows, type Fencing, type InboxRows, type Inserted, insertRows } from './inbox-table.js';
import { FENCED } from './schema.js';
import { explained, type Sql } from './sql.js';
import { hasState, isConflict, reasonOf, SqlState } from './sql-state.js';

/**
 * How long a duplicate waits for the first delivery's transaction. The wait is short, because it holds a connection,
 * and the other transaction may belong to a frozen worker.
 */
const DUPLICATE_WAIT = 1000;
/** The shortest lock timeout, because 0 would turn it off. */
const NO_WAIT = 1;
const DELAY_AFTER_WAIT = 2000;

/** Work throws this to roll back when the handler has not failed, for example because a guard refused the message. */
export const ROLL_BACK = new Error('The transaction is rolled back on purpose');

/**
 * - `not-started`: the handler did not run.
 * - `failed`: the handler or the commit failed.
 * - `fenced`: the commit was refused, because a later owner of the partition has committed.
 * - `half-committed`: the handler committed by itself and then failed, so it must not run again.
 * - `unknown`: the commit may have succeeded.
 */
export interface NotCommitted {
  readonly kind: 'not-started' | 'failed' | 'fenced' | 'half-committed' | 'unknown';
  readonly error: unknown;
}

export type TransactionEnd = { readonly kind: 'committed' } | NotCommitted;

const COMMITTED: TransactionEnd = { kind: 'committed' };

/** What one transaction is for. */
export interface InboxWork {
  readonly rows: InboxRows;
  readonly isBatch: boolean;
  readonly fencing?: Fencing | undefined;
  /** The message that errors are reported for. */
  readonly first: HeldMessage;
  /** Runs first in the transaction, before it holds any lock. */
  readonly begin?: ((tx: unknown) => Promise<void>) | undefined;
  /** Runs the handler for the new rows, if there are any. Returns the keys whose rows must not be committed. */
  handle(tx: unknown, keys: readonly string[]): Promise<readonly string[]>;
}

/**
 * Runs one handler's transactions, and finds out how each ended. A transaction first inserts the inbox rows of its
 * messages, so that only one transaction can commit for each message.
 */
export class InboxTransactions {
  /** How many times in a row no transaction could begin. */
  private outages = 0;

  constructor(
    private readonly sql: Sql,
    private readonly wakeRelay: () => void,
  ) {}

  /** Never rejects. */
  async run(work: InboxWork): Promise<TransactionEnd> {
    const { sql } = this;
    const state = { isBatch: work.isBatch, hasPublished: false };
    let inserted: Inserted | undefined;
    let handling: Promise<readonly string[]> | undefined;
    try {
      await sql.handlerTransaction(async (tx) => {
        if (work.begin) await work.begin(tx);
        inserted = await insertRows(sql, tx, work.rows, DUPLICATE_WAIT, work.fencing);
        this.outages = 0;
        if (!inserted) return undefined;
        sql.handlerTransactions.set(tx, state);
        handling = work.handle(tx, [...inserted.locations.keys()]).finally(() => sql.handlerTransactions.delete(tx));
        const keys = await handling;
        if (keys.length > 0) await deleteRows(sql, tx, inserted, keys);
        return inserted.transactionId;
      });
    } catch (error) {
      // The handler's own error decides the outcome, not the error that came out of the rollback.
      return handling
        ? handling.then(
            (dropped) => this.afterFailedCommit(work, inserted!, new Set(dropped), error),
            (failure: unknown) => this.afterFailure(work, inserted!, failure),
          )
        : { kind: 'not-started', error };
    }
    if (state.hasPublished) this.wakeRelay();
    return COMMITTED;
  }

  /** Returns the keys whose rows are in another open transaction. It rejects if the database fails. */
  async lockedKeys(rows: InboxRows): Promise<readonly string[]> {
    const { keys } = rows;
    try {
      await this.lacksAny(rows, NO_WAIT);
      return [];
    } catch (error) {
      if (!hasState(error, SqlState.lockTimeout)) throw error;
    }
    if (keys.length === 1 || this.sql.context.shutdown.draining.aborted) return keys;
    const middle = Math.ceil(keys.length / 2);
    const first = await this.lockedKeys({ ...rows, keys: keys.slice(0, middle) });
    return first.concat(await this.lockedKeys({ ...rows, keys: keys.slice(middle) }));
  }

  /**
   * Reports why messages have to come back later, and returns the outcome of each, which uses no attempt. The inbox row
   * tells the next delivery whether the handler still has to run.
   */
  async postpone(first: HeldMessage, { kind, error }: NotCommitted): Promise<(held: HeldMessage) => Outcome> {
    const { notifier, shutdown, timings } = this.sql.context;
    if (hasState(error, SqlState.lockTimeout)) {
      const { consumer, subject, sequence } = first;
      const wait = explained('Another transaction still holds this message, so it comes back later', error);
      notifier.report(Object.assign(wait, { isWait: true }), { source: 'inbox', consumer, subject, sequence });
      return () => ({ kind: 'retry', delay: DELAY_AFTER_WAIT });
    }
    const phrase = kind === 'unknown' ? 'Whether the commit succeeded is not known' : 'The handler could not start';
    this.report(first, `${phrase}, so the message comes back later`, error);
    // The pause keeps the concurrency slot. Otherwise the worker would run through the whole backlog, and flood a
    // database that is starting.
    await timings.pause(pauseAfter(++this.outages), shutdown.draining);
    return later;
  }

  report({ consumer, subject, sequence }: HeldMessage, phrase: string, error: unknown): void {
    this.sql.reporter(phrase, { source: 'inbox', consumer, subject, sequence })(error);
  }

  /**
   * Checks whether the handler ran COMMIT itself before it failed. Its rows are then committed, and a retry would be
   * acked as a duplicate. So the rows are deleted, and the error becomes non-retryable.
   */
  private async afterFailure(work: InboxWork, inserted: Inserted, error: unknown): Promise<NotCommitted> {
    const failed: NotCommitted = { kind: 'failed', error };
    if (error === ROLL_BACK) return failed;
    try {
      if (!(await deleteRows(this.sql, undefined, inserted))) return failed;
    } catch (checkError) {
      this.report(work.first, 'The inbox could not be checked after the handler failed', checkError);
      return failed;
    }
    const message =
      'The handler committed its transaction itself and then failed, so part of its work is done. Leave COMMIT out';
    return { kind: 'half-committed', error: new NonRetryableError(message, { cause: error }) };
  }

  /** Finds out whether a COMMIT that reported an error succeeded anyway. */
  private async afterFailedCommit(
    work: InboxWork,
    inserted: Inserted,
    dropped: ReadonlySet<string>,
    error: unknown,
  ): Promise<TransactionEnd> {
    if (work.fencing && reasonOf(error).includes(FENCED)) return { kind: 'fenced', error };
    if (isConflict(error)) return this.afterFailure(work, inserted, error);
    if (hasState(error, SqlState.aborted)) {
      const message = 'A statement failed and the handler continued, so nothing could be committed';
      return this.afterFailure(work, inserted, new Error(message, { cause: error }));
    }
    if (hasState(error, SqlState.noTransaction)) {
      // A handler that ran COMMIT itself and then returned normally has done all of its work, so its rows stay.
      const message = 'The handler ended its transaction itself. Leave COMMIT and ROLLBACK out';
      return { kind: 'failed', error: new Error(message, { cause: error }) };
    }
    const keys = [...inserted.locations.keys()].filter((key) => !dropped.has(key));
    try {
      // With no row to look for, every message fails whether or not the commit succeeded.
      if (keys.length === 0 || (await this.lacksAny({ ...work.rows, keys }, DUPLICATE_WAIT))) {
        return await this.afterFailure(work, inserted, error);
      }
    } catch {
      // The commit's error is the one to report.
      return { kind: 'unknown', error };
    }
    this.wakeRelay();
    return COMMITTED;
  }

  /** Returns true if a row is missing. It inserts them and rolls back, because only that waits for open transactions. */
  private async lacksAny(rows: InboxRows, wait: number): Promise<boolean> {
    let isMissing = false;
    try {
      await this.sql.transaction(async (tx) => {
        isMissing = (await insertRows(this.sql, tx, rows, wait)) !== undefined;
        if (isMissing) throw ROLL_BACK;
      });
    } catch (error) {
      if (!isMissing) throw error;
    }
    return isMissing;
  }
}
