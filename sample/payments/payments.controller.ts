import { Controller } from '@nestjs/common';
import { Ctx } from '@nestjs/microservices';
import { JetStreamHandler, NonRetryableError } from 'nest-jetstream';
import type { ContextOf } from 'nest-jetstream/contracts';
import { Outbox } from 'nest-jetstream/sql';
import { CardCharged, CardDeclined, CardRefunded, ChargeCard, RefundCard } from '../contracts/index.js';
import { Database } from '../shared/database.js';
import { probeAfter } from '../shared/options.js';
import { PaymentGateway, type Transfer } from './payment.gateway.js';

const REPLIES = { charged: CardCharged, declined: CardDeclined, refunded: CardRefunded };

// While the provider is down, the commands wait in the stream, and use no attempts.
// The handlers are not `transactional`, because a slow provider would then hold a database connection for each call.
const callsProvider = { circuitBreaker: { probeAfter }, timeout: '30s' };

@Controller()
export class PaymentsController {
  constructor(
    private readonly gateway: PaymentGateway,
    private readonly database: Database,
    private readonly outbox: Outbox,
  ) {}

  @JetStreamHandler(ChargeCard, { durable: 'charge', ...callsProvider })
  async charge(@Ctx() { params: { orderId }, payload, signal }: ContextOf<typeof ChargeCard>): Promise<void> {
    // The key comes from the order and not from `ctx.id`, so that a second command for the order is harmless too.
    const transfer = { idempotencyKey: `charge-${orderId}`, orderId, cents: payload.cents };
    await this.transferOnce(transfer, () => this.gateway.charge(transfer, signal));
  }

  @JetStreamHandler(RefundCard, { durable: 'refund', ...callsProvider })
  async refund(@Ctx() { params: { orderId }, signal }: ContextOf<typeof RefundCard>): Promise<void> {
    // The amount is what was really charged, so no command can refund more.
    const { rows } = await this.database.query<{ cents: number }>(
      `select cents from shop_payments where key = $1 and result = 'charged'`,
      [`charge-${orderId}`],
    );
    if (!rows[0]) throw new NonRetryableError(`Order ${orderId} was not charged`);
    const transfer = { idempotencyKey: `refund-${orderId}`, orderId, cents: rows[0].cents };
    await this.transferOnce(transfer, () => this.gateway.refund(transfer, signal));
  }

  private async transferOnce(transfer: Transfer, callProvider: () => Promise<keyof typeof REPLIES>): Promise<void> {
    const { idempotencyKey, orderId, cents } = transfer;
    // A provider forgets its keys after a while, and this table does not.
    const known = await this.database.query('select key from shop_payments where key = $1', [idempotencyKey]);
    if (known.rows.length > 0) return;

    // If the process dies after this call, the call is repeated. Only the key then prevents a second transfer.
    const result = await callProvider();
    await this.database.transaction(async (tx) => {
      const { rows } = await tx.query(
        'insert into shop_payments (key, cents, result) values ($1, $2, $3) on conflict do nothing returning key',
        [idempotencyKey, cents, result],
      );
      if (rows.length > 0) await this.outbox.publish(tx, REPLIES[result].subject({ orderId }), {});
    });
  }
}
