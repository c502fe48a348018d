import { Module } from '@nestjs/common';
import { JetStreamModule } from 'nest-jetstream';
import { DatabaseModule } from '../shared/database.js';
import { connection, defaults } from '../shared/options.js';
import { PaymentGateway } from './payment.gateway.js';
import { PaymentsController } from './payments.controller.js';

@Module({
  imports: [
    JetStreamModule.forRoot({
      service: 'payments',
      connection,
      defaults,
      streams: [{ name: 'PAYMENTS', subjects: ['payments.>'], max_age: '7d' }],
    }),
    DatabaseModule.forRoot([
      'create table if not exists shop_payments (key text primary key, cents int not null, result text not null)',
    ]),
  ],
  controllers: [PaymentsController],
  providers: [PaymentGateway],
})
export class PaymentsModule {}
