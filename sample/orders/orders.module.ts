import { Module } from '@nestjs/common';
import { JetStreamModule } from 'nest-jetstream';
import { DatabaseModule } from '../shared/database.js';
import { connection, defaults } from '../shared/options.js';
import { CheckoutSaga } from './checkout.saga.js';
import { OrdersController } from './orders.controller.js';
import { OverdueController } from './overdue.controller.js';

@Module({
  imports: [
    JetStreamModule.forRoot({
      service: 'orders',
      connection,
      defaults,
      // Each service declares the stream that it reads, so the services can start in any order.
      streams: [{ name: 'ORDERS', subjects: ['orders.>', 'reports.>'], max_age: '7d', allow_msg_schedules: true }],
    }),
    DatabaseModule.forRoot([
      `create table if not exists shop_orders (
         id text primary key, sku text not null, units int not null, cents int not null,
         state text not null default 'new', events text[] not null default '{}',
         placed_at timestamptz not null default now())`,
    ]),
  ],
  controllers: [OrdersController, CheckoutSaga, OverdueController],
})
export class OrdersModule {}
