import { Body, Controller, Module, Post } from '@nestjs/common';
import { Payload } from '@nestjs/microservices';
import { JetStreamHandler, JetStreamModule, JetStreamPublisher } from 'nest-jetstream';

@Controller('orders')
export class OrdersController {
  readonly paid: unknown[] = [];

  constructor(private readonly publisher: JetStreamPublisher) {}

  @Post()
  async place(@Body() order: object) {
    await this.publisher.publish('orders.placed', order);
  }

  @JetStreamHandler('payments.taken')
  confirm(@Payload() order: object) {
    this.paid.push(order);
  }
}

@Module({
  imports: [JetStreamModule.forRoot({ service: 'orders', streams: [{ name: 'ORDERS', subjects: ['orders.>'] }] })],
  controllers: [OrdersController],
})
export class OrdersModule {}

@Controller()
class BillingController {
  constructor(private readonly publisher: JetStreamPublisher) {}

  @JetStreamHandler('orders.placed', { retry: { backoff: ['1h'] } })
  async charge(@Payload() order: object) {
    await this.publisher.publish('payments.taken', order);
  }
}

@Module({
  imports: [JetStreamModule.forRoot({ service: 'billing', streams: [{ name: 'PAYMENTS', subjects: ['payments.>'] }] })],
  controllers: [BillingController],
})
export class BillingModule {}
