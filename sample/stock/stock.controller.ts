import { Controller, Get } from '@nestjs/common';
import { Ctx, Payload } from '@nestjs/microservices';
import { JetStreamHandler, NonRetryableError } from 'nest-jetstream';
import type { ContextOf, PayloadOf } from 'nest-jetstream/contracts';
import { Outbox, Tx } from 'nest-jetstream/sql';
import {
  OrderShipped,
  ReleaseStock,
  ReserveStock,
  ShipOrder,
  StockReserved,
  StockSoldOut,
} from '../contracts/index.js';
import { Database, type Queryable } from '../shared/database.js';

/** Each order has one row in `shop_reservations`, which makes its commands safe to repeat and to reorder. */
@Controller()
export class StockController {
  constructor(
    private readonly database: Database,
    private readonly outbox: Outbox,
  ) {}

  @JetStreamHandler(ReserveStock, { durable: 'reserve', transactional: true })
  async reserve(
    @Payload() { sku, units }: PayloadOf<typeof ReserveStock>,
    @Ctx() { params }: ContextOf<typeof ReserveStock>,
    @Tx() tx: Queryable,
  ): Promise<void> {
    const inserted = await tx.query(
      `insert into shop_reservations (order_id, state, sku, units) values ($1, 'held', $2, $3)
       on conflict do nothing returning order_id`,
      [params.orderId, sku, units],
    );
    // The order has had its reply, or its release came first.
    if (inserted.rows.length === 0) return;

    const taken = await tx.query(
      'update shop_articles set free = free - $2 where sku = $1 and free >= $2 returning sku',
      [sku, units],
    );
    const isSoldOut = taken.rows.length === 0;
    if (isSoldOut)
      await tx.query(`update shop_reservations set state = 'refused' where order_id = $1`, [params.orderId]);
    await this.outbox.publish(tx, (isSoldOut ? StockSoldOut : StockReserved).subject(params), {});
  }

  @JetStreamHandler(ReleaseStock, { durable: 'release', transactional: true })
  async release(
    @Payload() _: object,
    @Ctx() { params }: ContextOf<typeof ReleaseStock>,
    @Tx() tx: Queryable,
  ): Promise<void> {
    // A release can overtake its reservation. It then leaves a row, so that the reservation takes nothing.
    await tx.query(`insert into shop_reservations (order_id, state) values ($1, 'released') on conflict do nothing`, [
      params.orderId,
    ]);
    await tx.query(
      `with released as (
         update shop_reservations set state = 'released' where order_id = $1 and state = 'held' returning sku, units)
       update shop_articles set free = free + released.units from released where shop_articles.sku = released.sku`,
      [params.orderId],
    );
  }

  @JetStreamHandler(ShipOrder, { durable: 'ship', transactional: true })
  async ship(@Payload() _: object, @Ctx() { params }: ContextOf<typeof ShipOrder>, @Tx() tx: Queryable): Promise<void> {
    const { rows } = await tx.query(
      `update shop_reservations set state = 'shipped' where order_id = $1 and state in ('held', 'shipped') returning sku`,
      [params.orderId],
    );
    if (rows.length === 0) throw new NonRetryableError(`No stock is held for order ${params.orderId}`);
    await this.outbox.publish(tx, OrderShipped.subject(params), {});
  }

  /** Returns the free units of each article. */
  @Get('stock')
  async levels(): Promise<Record<string, number>> {
    const { rows } = await this.database.query<{ sku: string; free: number }>('select sku, free from shop_articles');
    return Object.fromEntries(rows.map(({ sku, free }) => [sku, free]));
  }
}
