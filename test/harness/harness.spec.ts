import { createHook } from 'node:async_hooks';
import { jest } from '@jest/globals';
import { Controller, Injectable, UseGuards, ValidationPipe } from '@nestjs/common';
import { Ctx, Payload } from '@nestjs/microservices';
import { Test } from '@nestjs/testing';
import { IsInt } from 'class-validator';
import {
  JetStreamContext,
  JetStreamHandler,
  JetStreamPublisher,
  JetStreamServer,
  NonRetryableError,
} from 'nest-jetstream';
import { createJetStreamContext, JetStreamTestHarness } from 'nest-jetstream/testing';
import { handler } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { range, sleep } from '../support/wait';
import { builderWith, startHarness } from './start';

const failing = (message = 'declined') => Promise.reject(new Error(message));
const forever = () => new Promise(() => {});

@Controller()
class Chain {
  constructor(private readonly publisher: JetStreamPublisher) {}

  @JetStreamHandler('orders.{id}.placed')
  async charge(@Payload() order: unknown, @Ctx() ctx: JetStreamContext) {
    await this.publisher.publish(`payments.${ctx.params.id}.taken`, order, { headers: { Tenant: 'acme' } });
  }

  @JetStreamHandler('payments.{id}.taken')
  async ship(@Ctx() ctx: JetStreamContext) {
    await sleep(20);
    await this.publisher.publish(`parcels.${ctx.params.id}.sent`, Buffer.from([0xff]));
  }
}

describe.each(['real', 'fake'])('with %s timers in the test runner', (timers) => {
  beforeEach(() => void (timers === 'fake' && jest.useFakeTimers()));
  afterEach(() => void jest.useRealTimers());

  it('publish waits for the whole cascade, with no stream declared', async () => {
    const harness = await startHarness({ controllers: [Chain] });

    const handlings = await harness.publish('orders.42.placed', { total: 5 });

    expect(handlings).toMatchObject([{ handler: 'Chain.charge', status: 'acked', attempt: 1 }]);
    expect(harness.published().map(({ subject }) => subject)).toEqual([
      'orders.42.placed',
      'payments.42.taken',
      'parcels.42.sent',
    ]);
    const [payment] = harness.published('payments.>');
    expect([payment!.data, payment!.headers.get('Tenant')]).toEqual([{ total: 5 }, 'acme']);
    expect(harness.published('parcels.{id}.sent')[0]!.data).toEqual(Buffer.from([0xff]));
  });

  it('advance runs hours of backoff, each retry exactly when it is due', async () => {
    const harness = await startHarness({
      controllers: [handler('jobs.run', { retry: { attempts: 4, backoff: ['10s', '1h', '7d'] } }, () => failing())],
    });

    expect(await harness.publish('jobs.run', 1)).toMatchObject([
      { status: 'retrying', delay: 10_000, error: { message: 'declined' } },
    ]);
    expect(await harness.advance(9999)).toEqual([]);
    expect(await harness.advance(1)).toMatchObject([{ status: 'retrying', attempt: 2, delay: 3_600_000 }]);
    expect(harness.deadLetters()).toEqual([]);
    expect(await harness.advance('8d')).toMatchObject([
      { attempt: 3 },
      { status: 'dead-lettered', attempt: 4, reason: 'exhausted' },
    ]);
    expect(harness.deadLetters()).toMatchObject([{ subject: 'jobs.run', attempts: 4, error: { message: 'declined' } }]);
  });

  it('a handler that never ends fails the call by name, and the harness still closes', async () => {
    const harness = await startHarness({ controllers: [handler('jobs.run', {}, forever)] }, { stallTimeout: 50 });
    await expect(harness.publish('jobs.run')).rejects.toThrow(/TestController.handle on jobs.run did not end/);
    await harness.close();
    await expect(harness.publish('jobs.run')).rejects.toThrow('closed');
  });
});

describe('publish', () => {
  it('tells what happened in each handler of the subject', async () => {
    const harness = await startHarness({
      controllers: [
        handler('jobs.run', { durable: 'good', idempotency: { key: () => 'same' } }, () => {}),
        handler('jobs.*', { durable: 'flaky' }, () => failing()),
        handler('jobs.>', { durable: 'poisoned' }, () => Promise.reject(new NonRetryableError('never'))),
        handler('other', {}, () => {}),
      ],
    });
    const statuses = async (id: string) =>
      (await harness.publish('jobs.run', 1, { id })).map((each) => `${each.consumer} ${each.status}`);

    expect(await statuses('a')).toEqual(['good acked', 'flaky retrying', 'poisoned dead-lettered']);
    expect(await statuses('b')).toEqual(['good duplicate', 'flaky retrying', 'poisoned dead-lettered']);
    expect(await statuses('b')).toEqual(['good duplicate', 'flaky duplicate', 'poisoned duplicate']);
    expect(await harness.publish('nobody.listens')).toEqual([]);
    await expect(harness.publish('jobs.*')).rejects.toThrow('wildcard');
  });

  it('returns its own result to each of many calls at once', async () => {
    const harness = await startHarness({
      controllers: [handler('jobs.run', { concurrency: 2 }, (n) => n % 2 && failing())],
    });
    const results = await Promise.all(range(50).map((n) => harness.publish('jobs.run', n)));
    expect(results.map(([each]) => each!.status)).toEqual(range(50).map((n) => (n % 2 ? 'retrying' : 'acked')));
  });

  it('fails on an endless cascade, names its handlers, and stops it', async () => {
    let runs = 0;
    const relay = (from: string, to: string) =>
      handler(from, {}, () => (runs++, harness.get(JetStreamPublisher).publish(to)));
    const harness: JetStreamTestHarness = await startHarness(
      { controllers: [relay('ping', 'pong'), relay('pong', 'ping')] },
      { maxDeliveries: 100 },
    );

    await expect(harness.publish('ping')).rejects.toThrow(/after 100 deliveries: TestController.handle \d+ times/);
    await sleep(20);
    expect(runs).toBe(100);
  });
});

describe("a handler's timeout", () => {
  const untilAborted = (_: unknown, { signal }: JetStreamContext) => sleep(3_600_000, 0, { signal });
  const controllers = [handler('jobs.run', { timeout: '30s', retry: { attempts: 2, backoff: ['1s'] } }, untilAborted)];

  it('is what a handler that does not end is waiting for', async () => {
    const harness = await startHarness({ controllers }, { stallTimeout: 50 });
    expect(await harness.publish('jobs.run')).toMatchObject([{ status: 'waiting' }]);
    expect(await harness.advance('29s')).toEqual([]);
    expect(await harness.advance('1m')).toMatchObject([{ status: 'retrying' }, { status: 'dead-lettered' }]);
  });

  it('can be reached with no real waiting', async () => {
    const harness = await startHarness({ controllers }, { stallTimeout: '1h' });
    const published = harness.publish('jobs.run');
    expect(await harness.advance('2m')).toMatchObject([{ status: 'retrying' }, { status: 'dead-lettered' }]);
    await published;
  });
});

describe('faults', () => {
  const counted = async (idempotency: boolean) => {
    const runs: number[] = [];
    const controllers = [handler('jobs.run', { idempotency }, (_, ctx) => runs.push(ctx.deliveryCount))];
    return { runs, harness: await startHarness({ controllers }) };
  };

  it.each([
    [false, 'acked', [1, 2]],
    [true, 'duplicate', [1]],
  ])('a redelivery, with idempotency %s, ends as %s', async (idempotency, status, expectedRuns) => {
    const { runs, harness } = await counted(idempotency);
    const [first] = await harness.publish('jobs.run');
    expect(await harness.redeliver(first!)).toMatchObject([{ status, id: first!.id }]);
    expect(runs).toEqual(expectedRuns);
    await expect(harness.redeliver({ stream: 'NONE', sequence: 1 })).rejects.toThrow('No handler has had');
  });

  it.each([
    [false, 'acked', [1, 2]],
    [true, 'duplicate', [1]],
  ])('a lost ack, with idempotency %s, ends as %s after the ack wait', async (idempotency, status, expectedRuns) => {
    const { runs, harness } = await counted(idempotency);
    harness.loseNextAck('jobs.run');
    await harness.publish('jobs.run');
    expect(await harness.advance('29s')).toEqual([]);
    expect(await harness.advance('1h')).toMatchObject([{ status }]);
    expect(runs).toEqual(expectedRuns);
  });

  it("a failed publish fails the handler once, and spares the test's own", async () => {
    const harness = await startHarness({ controllers: [Chain] });
    harness.failNextPublish();

    expect(await harness.publish('orders.1.placed')).toMatchObject([
      { status: 'retrying', error: { name: 'PublishError' } },
    ]);
    expect(harness.published('payments.>')).toEqual([]);
    await harness.advance('1s');
    expect(harness.published('payments.>')).toHaveLength(1);
  });
});

describe('the application', () => {
  it('takes overridden providers and guards, and what main.ts configures', async () => {
    @Injectable()
    class Gateway {
      charge(): unknown {
        throw new Error('the real gateway');
      }
    }
    class Refusing {
      canActivate = () => false;
    }
    class Order {
      @IsInt() total!: number;
    }
    @Controller()
    class Orders {
      constructor(private readonly gateway: Gateway) {}

      @UseGuards(Refusing)
      @JetStreamHandler('orders.placed')
      charge(@Payload() _order: Order) {
        return this.gateway.charge();
      }
    }
    const fake = { charge: jest.fn() };
    const builder = builderWith({ controllers: [Orders], providers: [Gateway] })
      .overrideProvider(Gateway)
      .useValue(fake)
      .overrideGuard(Refusing)
      .useValue({ canActivate: () => true });
    const harness = await JetStreamTestHarness.create(builder, {
      configure: (app) => app.useGlobalPipes(new ValidationPipe()),
    });
    onCleanup(() => harness.close());

    expect(await harness.publish('orders.placed', { total: 1 })).toMatchObject([{ status: 'acked' }]);
    expect(await harness.publish('orders.placed', { total: 'x' })).toMatchObject([{ reason: 'invalid' }]);
    expect(await harness.publish('orders.placed', Buffer.from('{'))).toMatchObject([{ reason: 'undecodable' }]);
    expect(harness.get(Gateway).charge).toHaveBeenCalledTimes(1);
  });

  it("is given the streams and consumers that are other services' to make", async () => {
    const harness = await startHarness({
      streams: [{ name: 'OURS', subjects: ['ours.>'] }],
      controllers: [
        handler('theirs.a', { stream: 'THEIRS' }, () => {}),
        handler('theirs.b', { stream: 'THEIRS', durable: 'b', bind: true }, () => {}),
        handler('ours.c', { stream: 'COPY' }, () => {}),
        handler('else.d', { durable: 'd', bind: true }, () => {}),
      ],
    });
    const results = [];
    for (const subject of ['theirs.a', 'theirs.b', 'ours.c', 'else.d'])
      results.push(...(await harness.publish(subject)));
    expect(results.map(({ stream, status }) => `${stream} ${status}`)).toEqual([
      'THEIRS acked',
      'THEIRS acked',
      'COPY acked',
      'OTHER_SERVICES acked',
    ]);
  });

  it('can be driven through its own providers', async () => {
    const harness = await startHarness({ controllers: [Chain] });
    await harness.get(JetStreamPublisher).publish('payments.1.taken');
    expect(await harness.settle()).toMatchObject([{ handler: 'Chain.ship', status: 'acked' }]);
  });

  it('opens no socket and leaves no timer', async () => {
    const [kinds, timers] = [new Set<string>(), new Set<{ _destroyed?: boolean }>()];
    const hook = createHook({
      init(_id, kind, _trigger, resource) {
        kinds.add(kind);
        if (kind === 'Timeout' || kind === 'Immediate') timers.add(resource);
      },
    }).enable();
    const harness = await startHarness({
      connection: { servers: '127.0.0.1:1' },
      controllers: [handler('jobs.run', { idempotency: true, timeout: '1m' }, () => failing())],
    });
    await harness.publish('jobs.run');
    await harness.close();
    hook.disable();
    // Lets the timer in whose callback the close ended be marked as done.
    await sleep(0);

    expect([...kinds].filter((kind) => /TCP|ADDRINFO/.test(kind))).toEqual([]);
    expect(timers.size).toBeGreaterThan(0);
    expect([...timers].filter((timer) => !timer._destroyed)).toEqual([]);
  });
});

describe('mistakes are named:', () => {
  it.each([
    [
      'a module without JetStreamModule',
      () => JetStreamTestHarness.create(Test.createTestingModule({})),
      /no JetStreamModule/,
    ],
    [
      'a module that is compiled already',
      async () => JetStreamTestHarness.create((await builderWith({}).compile()) as never),
      /Leave out compile/,
    ],
    ['an unknown option', () => startHarness({}, { timeout: 1 } as never), /`timeout` is not an option/],
    [
      'a bad handler option',
      () => startHarness({ controllers: [handler('a', { concurrency: 0 }, () => {})] }),
      /`concurrency` must be/,
    ],
    [
      'overlapping handlers on a work queue',
      () =>
        startHarness({
          streams: [{ name: 'Q', subjects: ['q.>'], retention: 'workqueue' }],
          controllers: ['q.a', 'q.*'].map((subject) => handler(subject, {}, () => {})),
        }),
      /not unique on workqueue/,
    ],
    [
      'a subject mapping that is not modelled',
      () =>
        startHarness({
          streams: [{ name: 'S', subjects: ['s.*'], subject_transform: { src: 's.*', dest: '{{split(1,-)}}' } }],
        }),
      /does not model the subject mapping split/,
    ],
    ['unwrap', async () => (await startHarness({})).get(JetStreamServer).unwrap(), /not available in the test harness/],
  ])('%s', (_, act, message) => expect(act()).rejects.toThrow(message));
});

describe('a context made for a direct call', () => {
  it('has the given fields, and plausible others', () => {
    const timestamp = new Date(1_700_000_000_123);
    const ctx = createJetStreamContext({
      subject: 'a.1',
      params: { id: '1' },
      headers: { 'Nats-Msg-Id': 'm', Tag: ['x', 'y'] },
      attempt: 3,
      timestamp,
    });

    expect(ctx).toBeInstanceOf(JetStreamContext);
    expect([ctx.getSubject(), ctx.params, ctx.id, ctx.headers.values('Tag'), ctx.timestamp]).toEqual([
      'a.1',
      { id: '1' },
      'm',
      ['x', 'y'],
      timestamp,
    ]);
    expect([ctx.attempt, ctx.deliveryCount, ctx.sequence, ctx.signal.aborted]).toEqual([3, 3, 1, false]);
  });
});
