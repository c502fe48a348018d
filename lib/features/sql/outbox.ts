import { failedWith } from '../../broker/broker.js';
import type { MessageSubject } from '../contracts/contract.js';
import { CheckQueue } from '../publishing/check-queue.js';
import { type Outgoing, publishFields, type PublishOptions, toOutgoing } from '../publishing/outgoing.js';
import { PublishError } from '../publishing/publish-error.js';
import { failure, tooLarge } from '../publishing/sender.js';
import type { PublishingContext } from '../publishing/context.js';
import * as check from '../../util/check.js';
import { finishesWithin } from '../../util/clock.js';
import { show } from '../../util/text.js';
import { insertInOwnTransaction, insertRow } from './outbox-table.js';
import { OutboxWriter } from './outbox-writer.js';
import type { Sql } from './sql.js';
import { hasState, SqlState } from './sql-state.js';

/** Options of `Outbox.publish`. */
export interface OutboxOptions extends PublishOptions {
  /**
   * Messages with the same key are published in commit order. To guarantee that, the transaction locks the key until it
   * ends.
   */
  key?: string | number | undefined;
}

/** The time limit for checking the stream. It is short because the transaction stays open during the check. */
const CHECK_TIMEOUT = 1000;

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
  /** Only a transaction that has published a contract has a queue. */
  private readonly checks = new WeakMap<object, CheckQueue>();

  /** @internal */
  constructor(
    private readonly sql: Sql,
    private readonly publishing: PublishingContext,
  ) {
    this.writer = new OutboxWriter(sql);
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
  publish(tx: object, subject: string, data?: unknown, options?: OutboxOptions): Promise<{ id: string }>;
  async publish(
    tx: object,
    subject: string | MessageSubject,
    data?: unknown,
    options: OutboxOptions = {},
  ): Promise<{ id: string }> {
    if (Object(tx) !== tx) {
      throw new PublishError('invalid', `outbox.publish takes the transaction first, but got ${show(tx)}.`);
    }
    const message = toOutgoing(this.publishing, subject, data, options, checkOptions);
    const { tracer, interceptors } = this.publishing;
    const key = options.key?.toString();
    const write = (final: Outgoing): Promise<void> => this.write(tx, final, key);
    const trace = (final: Outgoing): Promise<void> => (tracer ? tracer.create(final, write) : write(final));
    const send = (): Promise<void> =>
      interceptors.isEmpty ? trace(message) : interceptors.around('outbox', message, trace);
    if (message.check && !this.checks.has(tx)) this.checks.set(tx, new CheckQueue(this.publishing));
    await (this.checks.get(tx)?.after(message, send) ?? send());
    return { id: message.id };
  }

  private async write(tx: object, message: Outgoing, key: string | undefined): Promise<void> {
    const { broker, connection } = this.publishing;
    // A start in the background is not awaited. The relay makes the checks that need the server or the streams.
    const isStarting = connection.backgroundStart?.isDone('streams') === false;
    if (broker.maxPayload === 0 && !isStarting) await connection.ready();
    if (broker.maxPayload > 0 && message.size > broker.maxPayload) throw tooLarge(message, broker.maxPayload);
    const timingCheck = message.timing && !isStarting ? this.checkTiming(message) : undefined;

    const ofHandler = this.sql.handlerTransactions.get(tx);
    if (ofHandler) ofHandler.hasPublished = true;
    if (ofHandler?.isBatch) return this.writer.write(tx, { message, key }, timingCheck);
    if (timingCheck) await timingCheck;
    if (ofHandler) {
      await insertRow(this.sql, tx, message, key);
      return;
    }
    try {
      if (await insertInOwnTransaction(this.sql, tx, message, key)) return;
    } catch (error) {
      if (!hasState(error, SqlState.noTransaction)) throw error;
    }
    const reason =
      '`tx` is not an open transaction. Pass the transaction itself, and not the pool or the data source. ' +
      '`txHost.tx` is one only inside a @Transactional() method';
    throw failure('invalid', message, reason);
  }

  /** Checks `delay` and `ttl` before the row is written, because a row that the stream refuses would block its key. */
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
