import { Controller, Logger } from '@nestjs/common';
import { Payload } from '@nestjs/microservices';
import { type CronTick, JetStreamCron } from 'nest-jetstream';
import { Outbox, Tx } from 'nest-jetstream/sql';
import { OverdueOrders } from '../contracts/index.js';
import type { Queryable } from '../shared/database.js';
import { FINAL_STATES } from './order.js';

@Controller()
export class OverdueController {
  constructor(private readonly outbox: Outbox) {}

  // A shipment or a refund has no timer, because it cannot be given up. This report finds the ones that are stuck.
  @JetStreamCron('0 3 * * *', { name: 'overdue-orders', transactional: true })
  async report(@Payload() { dueAt }: CronTick, @Tx() tx: Queryable): Promise<void> {
    const { rows: orders } = await tx.query<{ orderId: string; state: string }>(
      `select id as "orderId", state from shop_orders
       where state <> all($1) and placed_at < $2::timestamptz - interval '1 hour' order by placed_at limit 1000`,
      [FINAL_STATES, dueAt],
    );
    if (orders.length > 0) Logger.warn(`${orders.length} orders are unfinished after an hour`, 'OverdueOrders');
    await this.outbox.publish(tx, OverdueOrders.subject(), { orders });
  }
}
