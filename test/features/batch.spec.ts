import {
  type DeliveryInterceptor,
  type JetStreamBatchContext,
  type JetStreamHandlerOptions,
  NonRetryableError,
  RetryAfter,
} from 'nest-jetstream';
import { startHarness } from '../harness/start';
import { allSettled, deadLetters, handler, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { gate, range, sorted, until } from '../support/wait';

const batchHandler = (
  options: JetStreamHandlerOptions,
  run: (items: number[], batch: JetStreamBatchContext) => unknown,
) => handler('jobs.{id}', { durable: 'run', ...options }, run as any);

async function start(
  options: JetStreamHandlerOptions,
  backlog: number[],
  run: Parameters<typeof batchHandler>[1] = () => {},
) {
  const nats = await startNats();
  await publishAll(nats, 'jobs.a', backlog);
  const calls: number[][] = [];
  const controllers = [batchHandler(options, (items, batch) => (calls.push([...items]), run(items, batch)))];
  return { nats, calls, controllers, ...(await startApp(nats, { controllers })) };
}

describe('a batch that does not fit `maxBufferedBytes`', () => {
  const MB = 1024 * 1024;
  const large = (count: number) => range(count).map(() => 'x'.repeat(MB - 1024));

  async function startWithin8MB(options: JetStreamHandlerOptions, ...backlogs: unknown[][]) {
    const nats = await startNats();
    for (const backlog of backlogs) await publishAll(nats, 'jobs.a', backlog);
    const sizes: number[] = [];
    const batch = { size: 100, wait: '1h' };
    const controllers = [batchHandler({ batch, ...options }, (items) => sizes.push(items.length))];
    await startApp(nats, { controllers, maxBufferedBytes: 8 * MB });
    return { sizes, handled: () => sizes.reduce((sum, size) => sum + size, 0) };
  }

  it.each([{}, { idempotency: true }])('starts without its wait, with %j', async (options) => {
    const { sizes, handled } = await startWithin8MB(options, large(30));

    // The last few fit, and so wait for more.
    await until(() => handled() >= 30 - 8);

    expect(Math.max(...sizes)).toBeLessThanOrEqual(8);
  });

  it('starts with the messages that were still in an interceptor when the room ran out', async () => {
    const release = gate();
    let waiting = 0;
    const interceptor: DeliveryInterceptor = { intercept: (_, next) => (waiting++, release.opened.then(next)) };
    const { sizes, handled } = await startWithin8MB({ interceptors: [interceptor] }, large(10));
    await until(() => waiting >= 6);
    expect(sizes).toEqual([]);

    release.open();

    // They may run in several batches, because a pause of the process can outlast the short wait that collects them.
    await until(() => handled() >= 6);
  });

  it('fills again when the messages are small', async () => {
    const { sizes, handled } = await startWithin8MB({}, large(12), range(1000));

    await until(() => handled() > 900);

    expect(sizes.slice(-5)).toEqual(range(5).map(() => 100));
  });
});

describe('a batch', () => {
  it('starts when it is full, or after `wait`, with its acks extended meanwhile', async () => {
    const { nats, calls } = await start({ batch: { size: 10, wait: '2s' }, ackWait: '600ms' }, range(25));

    await until(() => calls.length === 2);
    const fullAt = performance.now();
    await allSettled(nats);

    expect(calls).toEqual([range(10), range(20).slice(10), range(25).slice(20)]);
    expect(performance.now() - fullAt).toBeGreaterThan(1200);
    expect((await nats.jsm.consumers.info('JOBS', 'run')).delivered.consumer_seq).toBe(25);
  });

  it('acks 99 and retries the one that the handler failed', async () => {
    const attempts: object[] = [];
    const options = { batch: { size: 100, wait: 300 }, retry: { backoff: [10] } };
    const { nats, calls } = await start(options, range(100), (items, batch) => {
      const index = items.indexOf(42);
      const { attempt, sequence, params } = batch.messages[index]!;
      attempts.push({ attempt, sequence, params });
      if (attempt === 1) batch.fail(index, new Error('not yet'));
      expect(() => batch.fail(items.length, new Error())).toThrow('none at the index');
    });

    await allSettled(nats);

    expect(calls).toEqual([range(100), [42]]);
    expect(attempts).toEqual([1, 2].map((attempt) => ({ attempt, sequence: 43, params: { id: 'a' } })));
  });

  it.each([Error, NonRetryableError])('that throws %p dead-letters only the guilty', async (Failure) => {
    const done: number[] = [];
    const app = await start({ batch: { size: 16, wait: '1h' }, retry: { attempts: 1 } }, range(16), (items) => {
      if (items.includes(3) || items.includes(12)) throw new Failure(`bad in ${items}`);
      done.push(...items);
    });

    await allSettled(app.nats);

    expect((await app.admin.listDeadLetters()).map(({ error }) => error.message)).toEqual(['bad in 3', 'bad in 12']);
    expect(done).toEqual(range(16).filter((n) => n !== 3 && n !== 12));
  });

  it('does not run again what it had acked before it threw', async () => {
    const charged: number[] = [];
    const app = await start({ batch: { size: 8, wait: '1h' }, retry: { attempts: 1 } }, range(8), (items, batch) => {
      for (const [index, n] of items.entries()) {
        if (n === 5) throw new Error('declined');
        charged.push(n);
        batch.ack(index);
      }
    });

    await allSettled(app.nats);

    expect([charged, await app.admin.listDeadLetters()]).toMatchObject([[0, 1, 2, 3, 4, 6, 7], [{ sequence: 6 }]]);
  });

  it('leaves a message whose lease was lost out of the halves', async () => {
    let claims = 0;
    const claim = async () => {
      const nth = ++claims;
      return nth > 2
        ? 'completed'
        : { renew: async () => nth !== 1, complete: async () => {}, release: async () => {} };
    };
    const options = { batch: { size: 2, wait: '1h' }, ackWait: 600, idempotency: { store: { claim } } } as const;
    const app = await start(options as object, [0, 1], async (items, { signal }) => {
      if (items.length === 2) await until(() => signal.aborted);
      signal.throwIfAborted();
    });

    await allSettled(app.nats);

    expect(app.calls).toEqual([[0, 1], [1]]);
  });

  it('is refused on a bound consumer with `max_deliver`', async () => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.a', []);
    await nats.jsm.consumers.add('JOBS', { durable_name: 'run', ack_policy: 'explicit', max_deliver: 1 });
    const controllers = [batchHandler({ bind: true, batch: { size: 2, wait: 10 } }, () => {})];

    await expect(startApp(nats, { controllers })).rejects.toThrow(/`batch` hands waiting messages back.*`max_deliver`/);
  });

  it('leaves out what cannot be decoded and what is done already, and takes redriven letters', async () => {
    let isMended = false;
    const options = { batch: { size: 3, wait: 100 }, idempotency: { key: String } };
    const app = await start(options, [1], (items, batch) => {
      if (!isMended && items.includes(2)) batch.fail(items.indexOf(2), new NonRetryableError('broken'));
    });
    await allSettled(app.nats);

    await Promise.all(['1', '{', '2'].map((body) => app.nats.js.publish('jobs.a', body)));
    const [undecodable, broken] = await deadLetters(app, 2);
    isMended = true;
    await app.admin.redrive({ ids: [broken!.id] });
    await until(() => app.calls.length === 3);

    expect([undecodable!.reason, app.calls]).toEqual(['undecodable', [[1], [2], [2]]]);
  });

  it('runs `concurrency` calls at once, and at shutdown finishes those and hands back the rest', async () => {
    const release = gate();
    const options = { batch: { size: 4, wait: 20 }, concurrency: 2, retry: { attempts: 1 } };
    const first = await start(options, [0], () => release.opened);
    for (const count of [1, 2]) {
      await until(() => first.calls.length === count);
      await publishAll(first.nats, 'jobs.a', [count]);
    }
    await until(async () => (await first.nats.jsm.consumers.info('JOBS', 'run')).num_ack_pending === 3);

    const closed = first.app.close();
    await until(() => first.logs.some((line) => line.includes('Shutting down')));
    release.open();
    await closed;
    expect(first.calls).toEqual([[0], [1]]);
    await startApp(first.nats, { controllers: first.controllers });
    await allSettled(first.nats);

    expect(sorted(first.calls.flat())).toEqual([0, 1, 2]);
  });
});

describe('a batch in the harness', () => {
  const batch = { size: 3, wait: '1m' };

  it('waits until it is full or the clock has moved', async () => {
    const calls: number[][] = [];
    const harness = await startHarness({ controllers: [batchHandler({ batch }, (items) => calls.push(items))] });

    const statuses = [];
    for (const n of range(4)) statuses.push((await harness.publish('jobs.a', n))[0]!.status);
    await harness.advance('1m');

    expect(statuses).toEqual(['waiting', 'waiting', 'acked', 'waiting']);
    expect(calls).toEqual([[0, 1, 2], [3]]);
  });

  it('is retried whole, and not split, after RetryAfter', async () => {
    const calls: number[][] = [];
    const controller = batchHandler(
      { batch },
      (items) => calls.push(items) === 1 && Promise.reject(new RetryAfter('1h')),
    );
    const harness = await startHarness({ controllers: [controller] });

    for (const n of range(3)) await harness.publish('jobs.a', n);
    await harness.advance('1h');

    expect(calls).toEqual([range(3), range(3)]);
  });

  it('times each call, and not the wait, and passes each a payload of its own', async () => {
    const seen: unknown[] = [];
    const controller = batchHandler(
      { batch, timeout: '10s', retry: { attempts: 1 } },
      async (items: any[], { signal }) => {
        seen.push([signal.aborted, ...items.map((item) => item.calls++)]);
        if (!items.some(({ hangs }) => hangs)) return;
        await new Promise((_, reject) => signal.addEventListener('abort', () => reject(signal.reason)));
      },
    );
    const harness = await startHarness({ controllers: [controller] }, { stallTimeout: 100 });
    for (const hangs of [true, false]) await harness.publish('jobs.a', { hangs, calls: 0 });

    await harness.advance('2m');

    expect(seen).toEqual([
      [false, 0, 0],
      [false, 0],
      [false, 0],
    ]);
    expect(harness.deadLetters()).toMatchObject([{ sequence: 1, error: { name: 'TimeoutError' } }]);
  });
});
