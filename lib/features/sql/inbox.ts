import { ACK, DUPLICATE, later, type Outcome } from '../../core/delivery/delivery.js';
import type { HeldMessage } from '../../core/delivery/held-message.js';
import type { Step } from '../../core/delivery/pipeline.js';
import { NonRetryableError } from '../../core/errors.js';
import { checkedKey } from '../idempotency/interceptor.js';
import { pauseAfter } from '../../util/clock.js';
import { Conflicts, deservesRerun } from './conflicts.js';
import type { Fence } from './fence.js';
import { OPEN_TRANSACTION } from './open-transaction.js';
import { FENCED } from './schema.js';
import { explained, type Sql } from './sql.js';
import { hasState, isConflict, reasonOf, SqlState } from './sql-state.js';
import { toStoredKey, toStoredOwnKey } from './stored-text.js';
import type { SqlRoute } from './transactional.js';

/**
 * How long a duplicate waits for the first delivery's transaction. The wait is short, because it holds a connection,
 * and the other transaction may belong to a frozen worker.
 */
const DUPLICATE_WAIT = 1000;
const DELAY_AFTER_WAIT = 2000;
const ROLL_BACK = new Error('The transaction is rolled back on purpose');

/**
 * The transactional inbox. It runs the handler in a transaction that first inserts the message's row, so that only one
 * such transaction can commit.
 */
export class Inbox implements Step {
  /** How many times in a row no transaction could begin. */
  private outages = 0;
  private readonly conflicts: Conflicts;

  constructor(
    private readonly sql: Sql,
    private readonly route: SqlRoute,
    private readonly fence: Fence,
    private readonly mustNotHandBack: () => boolean,
    private readonly wakeRelay: () => void,
  ) {
    this.conflicts = new Conflicts(sql.context);
  }

  async intercept(held: HeldMessage, next: () => Promise<Outcome>): Promise<Outcome> {
    const ownKey = this.route.options.idempotency?.key;
    const key = ownKey ? toStoredOwnKey(checkedKey(ownKey(held))) : toStoredKey(held.id);
    for (;;) {
      const outcome = await this.conflicts.run(held, (mayRerun) => this.attempt(held, key, next, mayRerun));
      // The retry happens here if the consumer has `max_deliver`, which would count each hand-back and end with a dead
      // letter.
      if (outcome.kind !== 'retry' || !this.mustNotHandBack() || this.sql.context.shutdown.draining.aborted)
        return outcome;
    }
  }

  private async attempt(
    held: HeldMessage,
    key: string,
    next: () => Promise<Outcome>,
    mayRerun: boolean,
  ): Promise<Outcome> {
    let handling: Promise<Outcome> | undefined;
    let id: string | undefined;
    const state = { hasPublished: false };
    const fencing = held.ordering && this.fence.tokenFor(held.ordering);
    try {
      const token = fencing && (await fencing);
      await this.sql.handlerTransaction(async (tx) => {
        id = await this.insert(held, key, token, tx);
        this.outages = 0;
        if (id === undefined) return undefined;
        handling = this.handle(held, tx, state, next);
        if ((await handling).kind !== 'ack') throw ROLL_BACK;
        return id;
      });
    } catch (error) {
      if (!handling) {
        if (mayRerun && deservesRerun(held, error)) throw error;
        return this.postpone(held, 'The handler could not start', error);
      }
      try {
        // The handler's own error decides the outcome, not the error that came out of the rollback.
        const outcome = await handling;
        if (outcome.kind !== 'ack') return outcome;
        if (fencing && reasonOf(error).includes(FENCED)) return this.afterRefusal(held, fencing, error);
        return await this.afterFailedCommit(held, key, error);
      } catch (failure) {
        // A handler that ran COMMIT itself and then returned normally has done all of its work.
        const isComplete = hasState(error, SqlState.noTransaction) && failure !== error;
        throw isComplete ? failure : await this.unlessHalfCommitted(held, key, id!, failure);
      }
    }
    if (state.hasPublished) this.wakeRelay();
    return handling ?? DUPLICATE;
  }

  private async handle(
    held: HeldMessage,
    tx: unknown,
    state: { hasPublished: boolean },
    next: () => Promise<Outcome>,
  ): Promise<Outcome> {
    this.sql.handlerTransactions.set(tx, state);
    OPEN_TRANSACTION.set(held, tx);
    try {
      return await next();
    } finally {
      this.sql.handlerTransactions.delete(tx);
      OPEN_TRANSACTION.set(held, undefined);
    }
  }

  /**
   * Inserts the message's row, and returns the transaction's id if the row is new. The lock timeout applies only to
   * this statement, because RETURNING restores it.
   */
  private async insert(
    { consumer, epoch, ordering }: HeldMessage,
    key: string,
    token: number | undefined,
    tx: unknown,
  ): Promise<string | undefined> {
    const { tables, service, now } = this.sql;
    const [row] = await this.sql.query<{ id: string }>(
      `with bounded as materialized (
         select current_setting('lock_timeout') as before, set_config('lock_timeout', '${DUPLICATE_WAIT}', true)
       )
       insert into ${tables.inbox} (service, consumer, epoch, message_id, consumed_at, partition, fencing_token)
       select $1::text, $2::text, ${epoch!}, $3::text, ${now}, nullif($4::text, '')::int, nullif($5::text, '')::bigint
       from bounded on conflict do nothing
       returning set_config('lock_timeout', (select before from bounded), true), txid_current()::text as id`,
      [service, consumer, key, String(ordering?.partition ?? ''), String(token ?? '')],
      tx,
    );
    return row?.id;
  }

  /**
   * Returns the error to fail with. If the handler ran COMMIT itself and then failed, its row is committed, and a retry
   * would be acked as a duplicate. So the row is deleted, and the error becomes non-retryable.
   */
  private async unlessHalfCommitted(held: HeldMessage, key: string, id: string, cause: unknown): Promise<unknown> {
    const { tables, service } = this.sql;
    try {
      const removed = await this.sql.query(
        `delete from ${tables.inbox} where (service, consumer, epoch, message_id) = ($1::text, $2::text, ${held.epoch!}, $3::text)
           and xmin::text::bigint = $4::text::bigint % ${2 ** 32} returning message_id`,
        [service, held.consumer, key, id],
      );
      if (removed.length === 0) return cause;
    } catch (error) {
      this.report(held, 'The inbox could not be checked after the handler failed', error);
      return cause;
    }
    const message =
      'The handler committed its transaction itself and then failed, so part of its work is done. Leave COMMIT out';
    return new NonRetryableError(message, { cause });
  }

  /** Retries later. The next try checks that this worker still owns the partition before it runs the handler again. */
  private afterRefusal(held: HeldMessage, token: Promise<number>, error: unknown): Outcome {
    this.fence.refused(held.ordering!, token);
    this.report(held, 'Another worker has taken over, so nothing was committed', error);
    return later(held);
  }

  /**
   * Finds out whether a COMMIT that reported an error succeeded anyway. Inserting the row again waits for the answer.
   */
  private async afterFailedCommit(held: HeldMessage, key: string, error: unknown): Promise<Outcome> {
    if (isConflict(error)) throw error;
    if (hasState(error, SqlState.aborted)) {
      throw new Error('A statement failed and the handler continued, so nothing could be committed', { cause: error });
    }
    if (hasState(error, SqlState.noTransaction)) {
      throw new Error('The handler ended its transaction itself. Leave COMMIT and ROLLBACK out', { cause: error });
    }
    let isNew = false;
    try {
      await this.sql.transaction(async (tx) => {
        isNew = (await this.insert(held, key, undefined, tx)) !== undefined;
        if (isNew) throw ROLL_BACK;
      });
    } catch {
      if (!isNew) return this.postpone(held, 'Whether the commit succeeded is not known', error);
      throw error;
    }
    this.wakeRelay();
    return ACK;
  }

  /**
   * Retries later without using an attempt. The inbox row tells the next delivery whether the handler still has to run.
   */
  private async postpone(held: HeldMessage, phrase: string, error: unknown): Promise<Outcome> {
    if (!hasState(error, SqlState.lockTimeout)) {
      this.report(held, `${phrase}, so the message comes back later`, error);
      // The pause keeps the concurrency slot. Otherwise the worker would run through the whole backlog, and flood a
      // database that is starting.
      const { shutdown, timings } = this.sql.context;
      await timings.pause(pauseAfter(++this.outages), shutdown.draining);
      return later(held);
    }
    const { consumer, subject, sequence } = held;
    const wait = explained('Another transaction still holds this message, so it comes back later', error);
    this.sql.context.notifier.report(Object.assign(wait, { isWait: true }), {
      source: 'inbox',
      consumer,
      subject,
      sequence,
    });
    return { kind: 'retry', delay: DELAY_AFTER_WAIT };
  }

  private report({ consumer, subject, sequence }: HeldMessage, phrase: string, error: unknown): void {
    this.sql.reporter(phrase, { source: 'inbox', consumer, subject, sequence })(error);
  }
}
