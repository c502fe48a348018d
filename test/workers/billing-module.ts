// A root module for the commands that read one. The variable BILLING holds its `BillingConfig`.
import 'reflect-metadata';
import { Controller, type DynamicModule, Inject, Injectable, Module } from '@nestjs/common';
import { EventPattern, MessagePattern, Payload } from '@nestjs/microservices';
import {
  JetStreamHandler,
  type JetStreamHandlerOptions,
  JetStreamModule,
  type JetStreamModuleOptions,
  NonRetryableError,
} from 'nest-jetstream';

export interface BillingConfig {
  options?: Partial<JetStreamModuleOptions>;
  /** More options for the ordered handler. */
  ordered?: JetStreamHandlerOptions;
  /** More handlers, by subject. */
  handlers?: Record<string, JetStreamHandlerOptions>;
  /** The options of a connection named `eu`. */
  eu?: JetStreamModuleOptions;
  /** Settings that reach `Config` as those of @nestjs/config do, through a provider with that token. */
  loaded?: { token: string; service: string };
}

export function billingModule({ options, ordered, handlers = {}, eu, loaded }: BillingConfig, hasDatabase = false) {
  const state = { isBroken: false, done: [] as string[] };
  const run = (job: string) => {
    if (state.isBroken) throw new NonRetryableError('broken');
    state.done.push(job);
  };

  @Injectable()
  class Config {
    service = 'billing';
  }

  const database = {
    provide: 'database',
    useFactory: () => hasDatabase || Promise.reject(new Error('There is no database')),
  };

  const loaders = (loaded ? [loaded] : []).map(({ token, service }) => ({
    provide: token,
    inject: [Config],
    useFactory: (config: Config) => void (config.service = service),
  }));

  @Module({ providers: [Config, database, ...loaders], exports: [Config, 'database'] })
  class CoreModule {}

  @Controller()
  class Orders {
    constructor(@Inject('database') readonly database: unknown) {}

    @JetStreamHandler('orders.plain.*', { durable: 'plain' })
    plain(@Payload() job: string) {
      run(job);
    }

    @JetStreamHandler('orders.once.*', { durable: 'once', idempotency: true, rateLimit: { max: 100, per: '1s' } })
    once(@Payload() job: string) {
      run(job);
    }

    @JetStreamHandler('orders.ordered.{id}', { durable: 'ordered', ordered: { key: 'id', partitions: 2 }, ...ordered })
    ordered(@Payload() job: string) {
      run(job);
    }

    @EventPattern('orders.event')
    event(@Payload() job: string) {
      run(job);
    }

    @MessagePattern('prices.get')
    price() {
      return 42;
    }

    more(@Payload() job: string) {
      run(job);
    }
  }
  for (const [subject, each] of Object.entries(handlers)) {
    JetStreamHandler(subject, each)(
      Orders.prototype,
      'more',
      Object.getOwnPropertyDescriptor(Orders.prototype, 'more')!,
    );
  }

  @Module({})
  class BillingModule {}
  const module: DynamicModule = {
    module: BillingModule,
    imports: [
      CoreModule,
      JetStreamModule.forRootAsync({
        imports: [CoreModule],
        inject: [Config],
        useFactory: ({ service }: Config) => ({
          service,
          streams: [{ name: 'ORDERS', subjects: ['orders.>'] }],
          ...options,
        }),
      }),
      ...(eu ? [JetStreamModule.forRoot({ ...eu, name: 'eu' })] : []),
    ],
    controllers: [Orders],
  };
  return { module, state };
}

if (process.env.BILLING) console.log('Loading the configuration');

export const AppModule = billingModule(JSON.parse(process.env.BILLING ?? '{}')).module;
