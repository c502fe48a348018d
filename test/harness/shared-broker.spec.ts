import { Controller, Injectable } from '@nestjs/common';
import { Payload } from '@nestjs/microservices';
import {
  JetStreamClientProxy,
  JetStreamHandler,
  JetStreamModule,
  JetStreamPublisher,
  jetStreamToken,
  NonRetryableError,
} from 'nest-jetstream';
import { type Handling, JetStreamTestHarness } from 'nest-jetstream/testing';
import { firstValueFrom, NEVER } from 'rxjs';
import { replier } from '../nest/patterns-app';
import { handler } from '../support/app';
import { gate, range, sleep } from '../support/wait';
import { builderWith, startHarness } from './start';

type Module = Parameters<typeof startHarness>[0];

const join = (shareBrokerWith: JetStreamTestHarness, module: Module) => startHarness(module, { shareBrokerWith });
const summary = (handlings: Handling[]) => handlings.map(({ service, status }) => `${service} ${status}`);
const nothing = () => {};
const fail = () => Promise.reject(new Error('down'));

function relay(from: string, to: string) {
  @Controller()
  class Relay {
    constructor(private readonly publisher: JetStreamPublisher) {}

    @JetStreamHandler(from)
    async pass(@Payload() payload: unknown) {
      await sleep(5);
      await this.publisher.publish(to, payload);
    }
  }
  return Relay;
}

@Controller()
class Checkout {
  constructor(private readonly client: JetStreamClientProxy) {}

  @JetStreamHandler('orders.placed')
  async check() {
    await firstValueFrom(this.client.emit('orders.checked', await firstValueFrom(this.client.send('stock.level', 1))));
  }
}

describe('services on one broker', () => {
  it("wait for each other's work, and list each other's messages", async () => {
    const shop = await startHarness({ controllers: [relay('a', 'b'), relay('c', 'd')] });
    const billing = await join(shop, { service: 'billing', controllers: [relay('b', 'c')] });

    expect(summary(await billing.publish('a', 1))).toEqual(['shop acked']);

    expect(shop.published().map(({ subject }) => subject)).toEqual(['a', 'b', 'c', 'd']);
    expect(billing.published()).toEqual(shop.published());
  });

  it('name their service in outcomes, which an application alone does not', async () => {
    const shop = await startHarness({ controllers: [handler('a', {}, nothing)] });
    expect((await shop.publish('a'))[0]).not.toHaveProperty('service');

    await join(shop, { service: 'billing', controllers: [handler('a', {}, fail)] });

    expect(summary(await shop.publish('a'))).toEqual(['shop acked', 'billing retrying']);
  });

  it('share the clock, and keep their own dead letters', async () => {
    const shop = await startHarness({ controllers: [handler('a', {}, nothing)] });
    const retry = { attempts: 2, backoff: ['1h'] };
    const billing = await join(shop, { service: 'billing', controllers: [handler('a', { retry }, fail)] });
    await shop.publish('a');

    expect(summary(await shop.advance('1h'))).toEqual(['billing dead-lettered']);
    expect(billing.deadLetters()).toMatchObject([{ subject: 'a', attempts: 2 }]);
    expect(shop.deadLetters()).toEqual([]);
  });

  it("answer each other's requests until they close", async () => {
    const shop = await startHarness({ controllers: [Checkout] });
    const stock = await join(shop, { service: 'stock', controllers: [replier('stock.level', () => sleep(20, 7))] });

    await stock.publish('orders.placed');
    expect(shop.published('orders.checked')).toMatchObject([{ data: 7 }]);

    await stock.close();
    await expect(shop.request('stock.level')).rejects.toMatchObject({ code: 'no-responders' });
  });

  it('have faults of their own', async () => {
    const shop = await startHarness({ controllers: [relay('a', 'b')] });
    const billing = await join(shop, { service: 'billing', controllers: [relay('a', 'b')] });

    billing.failNextPublish();
    expect(summary(await shop.publish('a'))).toEqual(['shop acked', 'billing retrying']);
    await shop.advance('1h');

    billing.loseNextAck();
    await shop.publish('a');
    expect(summary(await shop.advance('1h'))).toEqual(['billing acked']);
  });

  it('get a redelivery together or alone, through any harness', async () => {
    const shop = await startHarness({ controllers: [handler('a', {}, nothing)] });
    await join(shop, { service: 'billing', controllers: [handler('a', { idempotency: true }, nothing)] });
    const [, inBilling] = await shop.publish('a');

    expect(summary(await shop.redeliver(inBilling!))).toEqual(['billing duplicate']);
    expect(summary(await shop.redeliver(shop.published()[0]!)).sort()).toEqual(['billing duplicate', 'shop acked']);
  });

  it('are named when they stall, with the request that they wait for', async () => {
    const stock = await startHarness(
      { service: 'stock', controllers: [replier('stock.level', () => NEVER)] },
      { stallTimeout: '50ms' },
    );
    await join(stock, { controllers: [Checkout] });

    await expect(stock.publish('orders.placed')).rejects.toThrow(
      'Checkout.check of shop on orders.placed did not end within 50ms of real time. No reply has come to the request stock.level.',
    );
  });

  it('are named in an endless cascade, after the highest limit that any has set', async () => {
    const shop = await startHarness({ controllers: [relay('a', 'b')] }, { maxDeliveries: 4 });
    await startHarness(
      { service: 'billing', controllers: [relay('b', 'a')] },
      { shareBrokerWith: shop, maxDeliveries: 10 },
    );

    await expect(shop.publish('a')).rejects.toThrow(/after 10 deliveries: Relay.pass of shop .*Relay.pass of billing/);
  });

  it('need an awaited harness to share with', async () => {
    const starting = startHarness({});

    await expect(join(starting as never, {})).rejects.toThrow('`shareBrokerWith` must be a harness. Await');
    await starting;
  });
});

describe('named connections on a shared broker', () => {
  const eu = (service: string) => JetStreamModule.forRoot({ name: 'eu', service });

  it('meet the connections of the same name', async () => {
    const shop = await startHarness({ imports: [eu('shop')] });
    const controllers = [handler('a', { connection: 'eu' }, nothing)];
    await join(shop, { service: 'billing', imports: [eu('billing')], controllers });

    expect(await shop.publish('a')).toEqual([]);
    expect(summary(await shop.connection('eu').publish('a'))).toEqual(['billing acked']);
  });

  it("can be another application's default connection, even while providers are created", async () => {
    const greeter = {
      provide: 'greeter',
      inject: [jetStreamToken(JetStreamPublisher, 'eu')],
      useFactory: (publisher: JetStreamPublisher) => publisher.publish('a', 'early'),
    };
    const shop = await startHarness({ imports: [eu('shop')], providers: [greeter] });

    const billing = await join(shop.connection('eu'), { service: 'billing', controllers: [handler('a', {}, nothing)] });

    expect(summary(await billing.settle())).toEqual(['billing acked']);
    expect(shop.published()).toEqual([]);
  });
});

describe('two instances of a service', () => {
  async function startTwo(subject: string, options: Parameters<typeof handler>[1], run: (payload: any) => unknown) {
    const runs: [unknown[], unknown[]] = [[], []];
    const module = (index: 0 | 1) => ({
      controllers: [handler(subject, options, (payload) => (runs[index].push(payload), run(payload)))],
    });
    const first = await startHarness(module(0));
    return { first, second: await join(first, module(1)), runs };
  }

  it('take turns on their consumer, and have one outcome', async () => {
    const { first, runs } = await startTwo('a', {}, nothing);

    for (const n of range(4)) expect(summary(await first.publish('a', n))).toEqual(['shop acked']);

    expect(runs).toEqual([
      [0, 2],
      [1, 3],
    ]);
  });

  it('count attempts together', async () => {
    const { first, second, runs } = await startTwo('a', { retry: { attempts: 4 } }, fail);

    await first.publish('a', 1);
    await first.advance('1h');

    expect(runs.map(({ length }) => length)).toEqual([2, 2]);
    expect(second.deadLetters()).toMatchObject([{ attempts: 4 }]);
  });

  it('share a fault, whichever gets the message', async () => {
    const { second, runs } = await startTwo('a', {}, nothing);
    second.loseNextAck();

    await second.publish('a', 1);
    await second.advance('30s');

    expect(runs).toEqual([[1], [1]]);
  });

  it('each get a broadcast, and each have an outcome', async () => {
    let calls = 0;
    const { first, second } = await startTwo('a', { broadcast: true }, () => {
      if (++calls === 2) throw new NonRetryableError('no');
    });

    expect(summary(await first.publish('a'))).toEqual(['shop acked', 'shop dead-lettered']);
    await first.close();
    expect(summary(await second.publish('a'))).toEqual(['shop acked']);
  });

  it('divide the keys of an ordered handler, and hand them over without the clock', async () => {
    const options = { ordered: { key: 'key' } };
    const { first, second, runs } = await startTwo('jobs.{key}', options, nothing);
    const sendAll = async (harness: JetStreamTestHarness) => {
      for (const key of range(20)) expect(summary(await harness.publish(`jobs.${key}`, key))).toEqual(['shop acked']);
    };

    await sendAll(first);
    expect(runs.every(({ length }) => length > 0)).toBe(true);

    const third = await join(first, { controllers: [handler('jobs.{key}', options, nothing)] });
    await sendAll(first);
    await first.close();
    await sendAll(second);
    await third.close();
    runs[1].length = 0;
    await sendAll(second);
    expect(runs[1]).toEqual(range(20));
  });
});

describe('closing one application', () => {
  it.each([{}, { ordered: { key: 'key' } }])(
    'keeps its messages and attempts for a restart, with %j',
    async (options) => {
      const runs: string[] = [];
      const retry = { backoff: ['1m'] };
      const controllers = [
        handler('jobs.{key}', { ...options, retry }, (job, { attempt }) => {
          runs.push(`${job} ${attempt}`);
          if (job === 'flaky' && attempt === 1) throw new Error('once');
        }),
      ];
      const shop = await startHarness({});
      const billing = await join(shop, { service: 'billing', controllers });
      await shop.publish('jobs.a', 'done');
      await shop.publish('jobs.b', 'flaky');

      await billing.close();
      expect(await shop.publish('jobs.c', 'late')).toEqual([]);
      await expect(billing.publish('jobs.c')).rejects.toThrow('The harness is closed.');
      const restarted = await join(billing, { service: 'billing', controllers });

      expect(summary(await restarted.settle())).toEqual(['billing acked']);
      await shop.advance('1m');
      expect(runs).toEqual(['done 1', 'flaky 1', 'late 1', 'flaky 2']);
    },
  );

  it('does not make its builder usable again', async () => {
    const builder = builderWith({});
    const shop = await JetStreamTestHarness.create(builder);
    await shop.close();

    await expect(JetStreamTestHarness.create(builder, { shareBrokerWith: shop })).rejects.toThrow(
      'Call Test.createTestingModule(...) again',
    );
  });

  it("does not move the others' clock while its shutdown times out", async () => {
    const started = gate();
    const shop = await startHarness({ controllers: [handler('a', { retry: { backoff: ['1s'] } }, fail)] });
    const stuck = handler('b', {}, () => (started.open(), gate().opened));
    const billing = await join(shop, { service: 'billing', controllers: [stuck] });
    await shop.publish('a');
    await shop.get(JetStreamPublisher).publish('b');
    await started.opened;

    await billing.close();

    expect(await shop.advance(999)).toEqual([]);
    expect(summary(await shop.advance(1))).toEqual(['shop retrying']);
  });

  it('through Nest leaves the others working', async () => {
    const shop = await startHarness({ controllers: [handler('a', {}, nothing)] });
    const billing = await JetStreamTestHarness.create(
      builderWith({ service: 'billing', controllers: [handler('a', {}, nothing)] }),
      { shareBrokerWith: shop },
    );

    await billing.app.close();

    expect(summary(await shop.publish('a'))).toEqual(['shop acked']);
  });
});

describe('a failed start', () => {
  @Injectable()
  class Broken {
    onApplicationBootstrap() {
      throw new Error('no configuration');
    }
  }

  it('leaves the others working, takes no message, and can be repeated', async () => {
    const shop = await startHarness({ controllers: [handler('a', {}, nothing)] });
    const billing = { service: 'billing', controllers: [handler('a', {}, nothing), replier('price', () => 1)] };

    await expect(join(shop, { ...billing, providers: [Broken] })).rejects.toThrow('no configuration');

    expect(summary(await shop.publish('a'))).toEqual(['shop acked']);
    await expect(shop.request('price')).rejects.toMatchObject({ code: 'no-responders' });
    await join(shop, billing);
    expect(summary(await shop.settle())).toEqual(['billing acked']);
  });

  it("is the result of declaring another service's subjects", async () => {
    const shop = await startHarness({ streams: [{ name: 'A', subjects: ['a.>'] }] });

    await expect(join(shop, { service: 'billing', streams: [{ name: 'B', subjects: ['a.b'] }] })).rejects.toThrow(
      'overlap',
    );
  });
});
