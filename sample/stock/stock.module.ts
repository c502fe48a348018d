import { Module } from '@nestjs/common';
import { JetStreamModule } from 'nest-jetstream';
import { DatabaseModule } from '../shared/database.js';
import { connection, defaults } from '../shared/options.js';
import { StockController } from './stock.controller.js';

@Module({
  imports: [
    JetStreamModule.forRoot({
      service: 'stock',
      connection,
      defaults,
      streams: [{ name: 'STOCK', subjects: ['stock.>'], max_age: '7d' }],
    }),
    DatabaseModule.forRoot([
      'create table if not exists shop_articles (sku text primary key, free int not null)',
      'create table if not exists shop_reservations (order_id text primary key, state text not null, sku text, units int)',
      `insert into shop_articles values ('mug', 1000000), ('ticket', 1000000), ('rug', 1) on conflict do nothing`,
    ]),
  ],
  controllers: [StockController],
})
export class StockModule {}
