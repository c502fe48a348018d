import type { DeliveryInterceptor } from 'nest-jetstream';
import { Kvm } from '@nats-io/kv';
import { Injectable } from '@nestjs/common';
import type { IdempotencyStore } from 'nest-jetstream';
import { allSettled, deadLetters, handler, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { gate, range, sleep, until } from '../support/wait';
import { startWorker } from '../support/worker';

const byOrder = { key: (payload: { order: string }) => payload.order };

describe('with idempotency', () => {
  it('a duplicate on another worker waits for the running job, longer than a lease, and is then acked', async () => {
    const nats = await startNats();
    const finish = gate();
    let runs = 0;
    const options = {
      durable: 'run',
      ackWait: '600ms',
      concurrency: 1,
      idempotency: byOrder,
      retry: { attempts: 1, maxCrashes: 1 },
    };
    const controllers = [handler('jobs.run', options, () => (runs++, finish.opened))];
    const [app] = await Promise.all(range(2).map(() => startApp(nats, { controllers })));

    await publishAll(nats, 'jobs.run', [{ order: 'a' }, { order: 'a' }]);
    await until(async () => (await nats.jsm.consumers.info('JOBS', 'run')).delivered.consumer_seq >= 5);
    expect((await nats.jsm.consumers.info('JOBS', 'run')).num_ack_pending).toBe(2);
    finish.open();
    await allSettled(nats);

    expect(runs).toBe(1);
    expect(await app!.admin.listDeadLetters()).toEqual([]);
  });

  it('a message id that comes again after the duplicate window has no second effect', async () => {
    const nats = await startNats();
    let runs = 0;
    const app = await startApp(nats, {
      streams: [{ name: 'JOBS', subjects: ['jobs.>'], duplicate_window: '100ms' }],
      controllers: [handler('jobs.run', { idempotency: true }, () => runs++)],
    });

    await app.publisher.publish('jobs.run', 1, { id: 'payment-1' });
    await until(async () => !(await app.publisher.publish('jobs.run', 1, { id: 'payment-1' })).duplicate);
    await allSettled(nats);

    expect([(await nats.jsm.streams.info('JOBS')).state.messages, runs]).toEqual([2, 1]);
  });

  it("writes a message's completion before the claim of the next one in its slot", async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    await publishAll(nats, 'jobs.run', range(20));

    await startApp(proxy, { controllers: [handler('jobs.run', { idempotency: true, concurrency: 1 }, () => {})] });
    await allSettled(nats);

    const states = proxy.sent.flatMap(({ body }) => /"state":"(\w+)"/.exec(body)?.[1] ?? []);
    expect(states).toEqual(range(20).flatMap(() => ['running', 'completed']));
  });

  it('does not ack a message while its completion is unconfirmed, though its slot is free', async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    let completions = 0;
    proxy.drops = ({ body }) => body.includes('"state":"completed"') && ++completions === 5;
    await publishAll(nats, 'jobs.run', range(10));

    await startApp(proxy, { controllers: [handler('jobs.run', { idempotency: true, concurrency: 1 }, () => {})] });

    await until(() => proxy.acks('+ACK').length >= 9);
    expect([proxy.acks('+ACK').length, completions]).toEqual([9, 10]);
    await allSettled(nats);
    expect(completions).toBe(11);
  });

  it("has stored the completion when an interceptor's next() resolves", async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    await publishAll(nats, 'jobs.run', range(1));
    const completions: number[] = [];
    const interceptor: DeliveryInterceptor = {
      async intercept(_, next) {
        const outcome = await next();
        completions.push(proxy.sent.filter(({ body }) => body.includes('"state":"completed"')).length);
        return outcome;
      },
    };
    const controller = handler('jobs.run', { idempotency: true, interceptors: [interceptor] }, () => {});

    await startApp(proxy, { controllers: [controller] });
    await allSettled(nats);

    expect(completions).toEqual([1]);
  });

  it('a failed attempt does not block the duplicate', async () => {
    const nats = await startNats();
    const runs: number[] = [];
    const controllers = [
      handler('jobs.run', { idempotency: byOrder, ackWait: '1h', retry: { backoff: ['1h'] } }, (_, { sequence }) => {
        if (runs.push(sequence) === 1) throw new Error('declined');
      }),
    ];
    await startApp(nats, { controllers });

    await publishAll(nats, 'jobs.run', [{ order: 'a' }, { order: 'a' }]);

    await until(() => runs.length === 2);
    expect(runs.sort()).toEqual([1, 2]);
  });

  it("a killed worker's claim runs out", async () => {
    const nats = await startNats();
    const options = { idempotency: true, ackWait: '600ms' };
    const worker = await startWorker({ url: nats.url, handler: options });
    await publishAll(nats, 'jobs.run', [{ n: 1, killsWorker: true }]);
    await worker.exited;

    let runs = 0;
    await startApp(nats, { controllers: [handler('jobs.run', options, () => runs++)] });
    await allSettled(nats);

    expect(runs).toBe(1);
  });

  it('any string is a key of its own, for each handler apart, in an ordinary bucket', async () => {
    const nats = await startNats();
    const keys = ['a.b', 'a_b', 'a..b', '*', '>', ' ', 'ü\n', '\ud800', '\ud801', 'x'.repeat(10_000)];
    const runs: string[] = [];
    const controllers = ['one', 'two'].map((durable) =>
      handler('jobs.run', { durable, idempotency: byOrder }, ({ order }) => runs.push(order)),
    );
    await startApp(nats, { controllers });

    await publishAll(
      nats,
      'jobs.run',
      [...keys, ...keys].map((order) => ({ order })),
    );
    await allSettled(nats);

    expect(runs.sort()).toEqual([...keys, ...keys].sort());
    const bucket = await new Kvm(nats.nc).open('njs1-idempotency-shop');
    const records = [];
    for await (const key of await bucket.keys()) records.push(key);
    expect(records).toHaveLength(20);
    expect((await bucket.get(records[0]!))!.json()).toEqual({ v: 1, state: 'completed', ttl: 86_400_000 });
  });

  it('messages that lack their key are dead letters, not duplicates of each other', async () => {
    const nats = await startNats();
    const app = await startApp(nats, {
      controllers: [handler('jobs.run', { idempotency: byOrder }, () => {})],
    });
    await publishAll(nats, 'jobs.run', [{}, {}]);
    const letter = { error: { message: expect.stringContaining('key must be a non-empty string') } };
    expect(await deadLetters(app, 2)).toMatchObject([letter, letter]);
  });

  it("finished work is forgotten after its own ttl, not another handler's", async () => {
    const nats = await startNats();
    const runs = { brief: 0, long: 0 };
    const controllers = [
      handler('jobs.run', { durable: 'brief', idempotency: { ...byOrder, ttl: '300ms' } }, () => runs.brief++),
      handler('jobs.run', { durable: 'long', idempotency: byOrder }, () => runs.long++),
    ];
    await startApp(nats, { controllers });

    await until(async () => {
      await publishAll(nats, 'jobs.run', [{ order: 'a' }]);
      await allSettled(nats);
      return runs.brief === 2;
    });

    expect(runs.long).toBe(1);
  });

  it('the handler does not run while the store is down, and no attempt is spent', async () => {
    @Injectable()
    class Store implements IdempotencyStore {
      isDown = true;
      async claim() {
        if (this.isDown) throw new Error('redis is down');
        return { renew: async () => true, complete: async () => {}, release: async () => {} };
      }
    }
    const nats = await startNats();
    const attempts: number[] = [];
    const app = await startApp(nats, {
      providers: [Store],
      controllers: [
        handler('jobs.run', { idempotency: { store: Store }, retry: { attempts: 1 } }, (_, ctx) =>
          attempts.push(ctx.attempt),
        ),
      ],
    });

    await publishAll(nats, 'jobs.run', [1]);
    await until(() => app.errors.length >= 2);
    expect(attempts).toEqual([]);
    app.app.get(Store).isDown = false;
    await allSettled(nats);

    expect(attempts).toEqual([1]);
    expect(app.errors[0]).toMatchObject({ source: 'idempotency', message: 'redis is down' });
  });

  it('a worker that loses its lease aborts the signal', async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    const signals: AbortSignal[] = [];
    const finish = gate();
    const options = { idempotency: byOrder, ackWait: '600ms', concurrency: 1 };
    const controllers = [handler('jobs.run', options, (_, ctx) => (signals.push(ctx.signal), finish.opened))];
    await startApp(proxy, { controllers });
    await publishAll(nats, 'jobs.run', [{ order: 'a' }]);
    await until(() => signals.length === 1);

    proxy.drops = ({ subject }) => subject.startsWith('$KV.njs1-idempotency');
    await startApp(nats, { controllers });
    await publishAll(nats, 'jobs.run', [{ order: 'a' }]);
    await until(() => signals.length === 2);
    proxy.drops = () => false;

    await until(() => signals[0]!.aborted);
    expect([signals[0]!.reason.message, signals[1]!.aborted]).toEqual([expect.stringContaining('lease'), false]);
    finish.open();
  });

  it('a duplicate does not use up the max_deliver of a bound consumer by waiting', async () => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.run', [{ order: 'a' }, { order: 'a' }]);
    await nats.jsm.consumers.add('JOBS', { durable_name: 'theirs', ack_policy: 'explicit', max_deliver: 1 });
    let runs = 0;
    const app = await startApp(nats, {
      controllers: [
        handler('jobs.>', { durable: 'theirs', bind: true, idempotency: byOrder }, () => (runs++, sleep(800))),
      ],
    });

    await until(async () => (await nats.jsm.consumers.info('JOBS', 'theirs')).ack_floor.stream_seq === 2);

    expect([runs, await app.admin.listDeadLetters()]).toEqual([1, []]);
  });
});
