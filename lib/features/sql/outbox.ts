import { failedWith } from '../../broker/broker.js';
import type { MessageSubject } from '../contracts/contract.js';
import { toCancellation } from '../publishing/cancellation.js';
import { CheckQueue } from '../publishing/check-queue.js';
import { type Outgoing, publishFields, type PublishOptions, toOutgoing } from '../publishing/outgoing.js';
import { PublishError } from '../publishing/publish-error.js';
import { failure, tooLarge } from '../publishing/sender.js';
import type { PublishingContext } from '../publishing/context.js';
import { TimerTurns } from '../scheduling/timer-turns.js';
import * as check from '../../util/check.js';
import { finishesWithin } from '../../util/clock.js';
import { show } from '../../util/text.js';
import { insertInOwnTransaction, insertRow } from './outbox-table.js';
import { type Mark, OutboxMarks } from './outbox-marks.js';
import { timerKeyOf } from './outbox-timers.js';
import { OutboxWriter } from './outbox-writer.js';
import type { Sql } from './sql.js';
import { hasState, SqlState } from './sql-state.js';

/** Options of `Outbox.publish`. */
export interface OutboxOptions extends PublishOptions {
  /**
   * Messages with the same key are published in commit order. To guarantee that, the transaction locks the key until it
   * ends. It has no effect with `timer`, because a timer is its own key.
   */
  key?: string | number | undefined;
}

/** The time limit for checking the stream. It is short because the transaction stays open during the check. */
const CHECK_TIMEOUT = 1000;

const NO_TRANSACTION =
  '`tx` is not an open transaction. Pass the transaction itself, and not the pool or the data source. ' +
  '`txHost.tx` is one only inside a @Transactional() method';

/** One call of `publish` or `cancel`. */
interface Call {
  readonly tx: object;
  readonly key: string | undefined;
  /** Marks this point of the transaction, once. It must be called before the first wait. */
  readonly hold: () => Promise<unknown>;
  /** Returns the mark's SQL condition, if there is a mark. */
  readonly condition: () => string | undefined;
}

const checkOptions = check.object({
  ...publishFields,
  key: check.is(
    'a non-empty string or a whole number',
    (key) => (typeof key === 'string' && key !== '') || Number.isSafeInteger(key),
  ),
});

/**
 * The transactional outbox: it publishes a message if, and only if, your transaction commits. You can inject it
 * anywhere.
 *
 * @example
 * await tx.query('update stock set reserved = reserved + 1 where sku = $1', [order.sku]);
 * await this.outbox.publish(tx, `stock.${order.id}.reserved`, { id: order.id }, { key: order.id });
 */
export class Outbox {
  private readonly writer: OutboxWriter;
  private readonly marks: OutboxMarks;
  /** Only a transaction that has published a contract has a queue. */
  private readonly checks = new WeakMap<object, CheckQueue>();
  /** Only a transaction that has changed a timer has an entry. */
  private readonly timerTurns = new WeakMap<object, TimerTurns>();

  /** @internal */
  constructor(
    private readonly sql: Sql,
    private readonly publishing: PublishingContext,
  ) {
    this.writer = new OutboxWriter(sql);
    this.marks = new OutboxMarks(sql);
  }

  /**
   * Writes a message of a contract in the transaction, once its schema has accepted the payload.
   *
   * @throws PublishError, whose message names the invalid fields.
   */
  publish<Input>(
    tx: object,
    subject: MessageSubject<Input> | string,
    data: NoInfer<Input>,
    options?: OutboxOptions,
  ): Promise<{ id: string }>;
  /**
   * Writes the message in the transaction. After the commit it is published at least once, always under the same id.
   *
   * @param tx The transaction from `@Tx()`, or your own open transaction on the same database.
   * @param data The payload, which the codec encodes as in `JetStreamPublisher.publish`.
   * @throws PublishError if the message could never be published, or if `tx` is not a transaction.
   */
  publish<_Input>(tx: object, subject: string, data?: unknown, options?: OutboxOptions): Promise<{ id: string }>;
  async publish(
    tx: object,
    subject: string | MessageSubject,
    data?: unknown,
    options: OutboxOptions = {},
  ): Promise<{ id: string }> {
    requireTransaction('publish', tx);
    const message = toOutgoing(this.publishing, subject, data, options, checkOptions);
    await this.add(tx, message, options.key?.toString(), (call) => this.checkAndWrite(message, call));
    return { id: message.id };
  }

  /**
   * Cancels the timer after the commit, in commit order with the outbox's other changes of that timer. By then it may
   * have fired, so its handler should check that it is still wanted. It needs nats-server 2.14.
   *
   * @throws PublishError if the stream cannot have timers, or if `tx` is not a transaction.
   *
   * @example
   * await this.outbox.cancel(tx, `orders.${order.id}.expired`, 'payment');
   */
  async cancel(tx: object, subject: string | MessageSubject, timer: string): Promise<void> {
    requireTransaction('cancel', tx);
    const message = toCancellation(subject, timer);
    await this.add(tx, message, undefined, (call) => this.write(message, call));
  }

  private async add(
    tx: object,
    message: Outgoing,
    ownKey: string | undefined,
    write: (call: Call) => Promise<void>,
  ): Promise<void> {
    const timerKey = timerKeyOf(message);
    const key = timerKey ?? ownKey;
    if (timerKey && !this.timerTurns.has(tx)) this.timerTurns.set(tx, new TimerTurns());
    const turn = timerKey ? this.timerTurns.get(tx)!.take(timerKey) : undefined;
    let mark: Mark | undefined;
    const call: Call = {
      tx,
      key,
      hold: () => (mark ??= this.marks.take(tx)).written,
      condition: () => mark?.condition,
    };
    try {
      if (turn?.earlier) await Promise.all([call.hold(), turn.earlier]);
      await write(call);
    } catch (error) {
      throw hasState(error, SqlState.noTransaction) ? failure('invalid', message, NO_TRANSACTION) : error;
    } finally {
      mark?.release();
      turn?.end();
    }
  }

  private checkAndWrite(message: Outgoing, call: Call): Promise<void> {
    if (message.check && !this.checks.has(call.tx)) this.checks.set(call.tx, new CheckQueue(this.publishing));
    const queue = this.checks.get(call.tx);
    if (!queue || (queue.isEmpty && !message.check)) return this.intercept(message, call);
    const marked = call.hold();
    return queue.after([{ ...message, check: () => Promise.all([marked, message.check?.()]) }], () =>
      this.intercept(message, call),
    );
  }

  private intercept(message: Outgoing, call: Call): Promise<void> {
    const { tracer, interceptors } = this.publishing;
    let isReached = false;
    let marked: Promise<unknown> | undefined;
    const write = async (final: Outgoing): Promise<void> => {
      isReached = true;
      if (marked) await marked;
      return this.write(final, call);
    };
    const trace = (final: Outgoing): Promise<void> => (tracer ? tracer.create(final, write) : write(final));
    const written = interceptors.isEmpty ? trace(message) : interceptors.around('outbox', message, trace);
    // An interceptor is waiting for something before it calls `next`.
    if (!isReached) marked = call.hold();
    return written;
  }

  private async write(message: Outgoing, { tx, key, hold, condition }: Call): Promise<void> {
    const { broker, connection } = this.publishing;
    // A start in the background is not awaited. The relay makes the checks that need the server or the streams.
    const isStarting = connection.backgroundStart?.isDone('streams') === false;
    if (broker.maxPayload === 0 && !isStarting) await Promise.all([hold(), connection.ready()]);
    if (broker.maxPayload > 0 && message.size > broker.maxPayload) throw tooLarge(message, broker.maxPayload);
    const timingCheck = message.timing && !isStarting ? this.checkTiming(message) : undefined;

    const ofHandler = this.sql.handlerTransactions.get(tx);
    if (ofHandler) ofHandler.hasPublished = true;
    if (timingCheck && !ofHandler?.isBatch) await Promise.all([hold(), timingCheck]);
    const row = { message, key };
    if (!ofHandler) {
      if (await insertInOwnTransaction(this.sql, tx, row, condition())) return;
      throw failure('invalid', message, NO_TRANSACTION);
    }
    const isWritten = await (ofHandler.isBatch
      ? this.writer.write(tx, row, condition(), timingCheck)
      : insertRow(this.sql, tx, row, condition()));
    if (!isWritten) throw failure('invalid', message, 'its savepoint was rolled back before its row was written');
  }

  /** Checks the stream before the row is written, because a row that the stream refuses would block its key. */
  private async checkTiming(message: Outgoing): Promise<void> {
    const { clock, schedules } = this.publishing;
    try {
      const { isConnected } = this.publishing.connection;
      const isChecked = isConnected && (await finishesWithin(clock, CHECK_TIMEOUT, schedules.check(message)));
      if (!isChecked) schedules.checkServer(message);
    } catch (error) {
      // Other errors are ignored, because the outbox must work without NATS. The relay reports them if they happen
      // again.
      if (failedWith(error, 'refused', 'denied')) throw failure('refused', message, error.message, error);
    }
  }
}

function requireTransaction(method: string, tx: unknown): void {
  if (Object(tx) === tx) return;
  throw new PublishError('invalid', `outbox.${method} takes the transaction first, but got ${show(tx)}.`);
}
