import { failedWith } from '../../broker/broker.js';
import { type Outgoing, publishFields, type PublishOptions, toOutgoing } from '../publishing/outgoing.js';
import { PublishError } from '../publishing/publish-error.js';
import { failure, tooLarge } from '../publishing/sender.js';
import type { PublishingContext } from '../publishing/context.js';
import * as check from '../../util/check.js';
import { finishesWithin } from '../../util/clock.js';
import { show } from '../../util/text.js';
import { insertInOwnTransaction, insertRow } from './outbox-table.js';
import type { Sql } from './sql.js';
import { hasState, SqlState } from './sql-state.js';

/** Options of `Outbox.publish`. */
export interface OutboxOptions extends PublishOptions {
  /**
   * Messages with one key are published in the order in which they were committed. To that end the transaction locks
   * the key until it ends.
   */
  key?: string | number | undefined;
}

/** The transaction is open meanwhile. */
const CHECK_TIME = 1000;

const checkOptions = check.object({
  ...publishFields,
  key: check.is(
    'a non-empty string or a whole number',
    (key) => (typeof key === 'string' && key !== '') || Number.isSafeInteger(key),
  ),
});

/**
 * Publishes if, and only if, a transaction commits. Inject it anywhere.
 *
 * @example
 * await tx.query('update stock set reserved = reserved + 1 where sku = $1', [order.sku]);
 * await this.outbox.publish(tx, `stock.${order.id}.reserved`, { id: order.id }, { key: order.id });
 */
export class Outbox {
  /** @internal */
  constructor(
    private readonly sql: Sql,
    private readonly publishing: PublishingContext,
  ) {}

  /**
   * Writes the message in the transaction. After the commit it is published at least once, always under the same id.
   *
   * @param tx What `@Tx()` gave, or an open transaction of your own on the same database.
   * @param data Written by the codec, as for `JetStreamPublisher.publish`.
   * @throws PublishError if the message could never be published, or `tx` is no transaction.
   */
  async publish(tx: object, subject: string, data?: unknown, options: OutboxOptions = {}): Promise<{ id: string }> {
    if (Object(tx) !== tx) {
      throw new PublishError('invalid', `outbox.publish takes the transaction first, but got ${show(tx)}.`);
    }
    const message = toOutgoing(this.publishing, subject, data, options, checkOptions);
    const { tracer } = this.publishing;
    const write = (final: Outgoing): Promise<void> => this.write(tx, final, options.key?.toString());
    await (tracer ? tracer.create(message, write) : write(message));
    return { id: message.id };
  }

  private async write(tx: object, message: Outgoing, key: string | undefined): Promise<void> {
    const { broker } = this.publishing;
    if (broker.maxPayload === 0) await this.publishing.connection.ready();
    if (message.size > broker.maxPayload) throw tooLarge(message, broker.maxPayload);
    if (message.timing) await this.checkTiming(message);

    const ofHandler = this.sql.handlerTransactions.get(tx);
    if (ofHandler) {
      ofHandler.hasPublished = true;
      return void (await insertRow(this.sql, tx, message, key));
    }
    try {
      if (await insertInOwnTransaction(this.sql, tx, message, key)) return;
    } catch (error) {
      if (!hasState(error, SqlState.noTransaction)) throw error;
    }
    const reason = '`tx` is not an open transaction. Pass the transaction itself, and not the pool or the data source';
    throw failure('invalid', message, reason);
  }

  /** A row that the stream refuses would hold back its key, so it is better not written. */
  private async checkTiming(message: Outgoing): Promise<void> {
    const { clock, schedules } = this.publishing;
    try {
      schedules.checkServer(message);
      if (this.publishing.connection.isConnected) await finishesWithin(clock, CHECK_TIME, schedules.check(message));
    } catch (error) {
      // The outbox has to work without NATS. The relay meets any other failure again, and reports it.
      if (failedWith(error, 'refused', 'denied')) throw failure('refused', message, error.message, error);
    }
  }
}
