import { Controller, type DynamicModule, Module } from '@nestjs/common';
import { Ctx } from '@nestjs/microservices';
import { JetStreamContext, JetStreamCron, JetStreamHandler, JetStreamModule } from 'nest-jetstream';
import { connection } from './driver.module.js';

@Controller()
class BillingController {
  // The waits are long enough to find order 42 while it is retrying, and to run its retry early.
  @JetStreamHandler('orders.{orderId}.placed', {
    durable: 'send-invoices',
    retry: { attempts: 5, backoff: ['2s', '2m', '10m'] },
  })
  invoice(@Ctx() { params, attempt }: JetStreamContext): void {
    const order = Number(params.orderId);
    if (order % 200 === 42 && attempt < 4) throw new Error(`The tax service timed out for invoice INV-${order}`);
  }

  @JetStreamHandler('orders.{orderId}.invoice.due', { durable: 'remind-customers' })
  remind(): void {}

  @JetStreamCron('* * * * *', { name: 'close-books' })
  closeBooks(): void {}
}

/** A third service, with what the other two lack: long retries, timers and a cron schedule. */
@Module({ controllers: [BillingController] })
export class BillingModule {
  static forRoot(hasTimers: boolean): DynamicModule {
    const streams = hasTimers ? [{ name: 'ORDERS', subjects: ['orders.>'], allow_msg_schedules: true }] : [];
    return { module: BillingModule, imports: [JetStreamModule.forRoot({ service: 'billing', connection, streams })] };
  }
}
