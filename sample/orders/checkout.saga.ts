import { Controller } from '@nestjs/common';
import { Ctx, Payload } from '@nestjs/microservices';
import { JetStreamContext, JetStreamHandler } from 'nest-jetstream';
import { Outbox, Tx } from 'nest-jetstream/sql';
import {
  ChargeCard,
  ORDER_EVENTS,
  PaymentTimedOut,
  RefundCard,
  ReleaseStock,
  ReserveStock,
  ShipOrder,
  StockTimedOut,
} from '../contracts/index.js';
import type { Queryable } from '../shared/database.js';
import { CATALOGUE } from './catalogue.js';
import { nextState, type Order } from './order.js';

const timer = 'deadline';

/** The process manager of a checkout: it reserves, charges and ships, or undoes the steps that were done. */
@Controller()
export class CheckoutSaga {
  constructor(private readonly outbox: Outbox) {}

  @JetStreamHandler('orders.{orderId}.{event}', {
    durable: 'checkout',
    messages: ORDER_EVENTS,
    // One order's events run one at a time, so a reply and a timer never decide at once.
    ordered: { key: 'orderId', copy: false },
    // The event, the new state, the commands and the timers are committed together, or not at all.
    transactional: true,
  })
  async handle(@Payload() _: object, @Ctx() ctx: JetStreamContext, @Tx() tx: Queryable): Promise<void> {
    const { orderId, event } = ctx.params;
    const { rows } = await tx.query<Order>(
      'update shop_orders set events = array_append(events, $2) where id = $1 returning *',
      [orderId, event],
    );
    const [order] = rows;
    // Returning would lose the event, which may be a payment. This way it ends as a dead letter.
    if (!order) throw new Error(`There is no order ${orderId}`);

    for (let state = nextState(order); state; state = nextState(order)) {
      order.state = state;
      await this.enterState(tx, order);
    }
    await tx.query('update shop_orders set state = $2 where id = $1', [orderId, order.state]);
  }

  private async enterState(tx: Queryable, { id: orderId, state, sku, units, cents }: Order): Promise<void> {
    const { outbox } = this;
    const stockTimeout = StockTimedOut.subject({ orderId });
    const paymentTimeout = PaymentTimedOut.subject({ orderId });
    switch (state) {
      case 'reserving':
        await outbox.publish(tx, ReserveStock.subject({ orderId }), { sku, units });
        await outbox.publish(tx, stockTimeout, {}, { timer, delay: '5m' });
        break;
      case 'charging':
        await outbox.cancel(tx, stockTimeout, timer);
        await outbox.publish(tx, ChargeCard.subject({ orderId }), { cents });
        await outbox.publish(tx, paymentTimeout, {}, { timer, delay: CATALOGUE[sku].payWithin });
        break;
      case 'shipping':
        await outbox.cancel(tx, paymentTimeout, timer);
        await outbox.publish(tx, ShipOrder.subject({ orderId }), {});
        break;
      case 'expired':
      case 'cancelled':
        await outbox.cancel(tx, stockTimeout, timer);
        await outbox.cancel(tx, paymentTimeout, timer);
        // The release is sent even if no reservation was confirmed, because one may be on its way.
        await outbox.publish(tx, ReleaseStock.subject({ orderId }), {});
        break;
      case 'refunding':
        await outbox.publish(tx, RefundCard.subject({ orderId }), {});
        break;
    }
  }
}
