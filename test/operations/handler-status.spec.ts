import { Controller } from '@nestjs/common';
import { JetStreamCron, type JetStreamHandlerOptions, NonRetryableError } from 'nest-jetstream';
import { allSettled, type AppOptions, deadLetters, handler, publishAll, startApp } from '../support/app';
import { cliFor } from '../support/cli';
import { startNats } from '../support/nats-server';
import { range, until } from '../support/wait';

const CONTROL = 'KV_njs1-control-shop';
const run = (options: JetStreamHandlerOptions, work: Parameters<typeof handler>[2] = () => {}) => [
  handler('jobs.{key}', { durable: 'run', ...options }, work),
];

/** Starts a worker, and returns its handler's description as a process without the handler reads it. */
async function described(options: AppOptions, natsConfig?: string) {
  const nats = await startNats(natsConfig);
  await startApp(nats, options);
  return (await (await startApp(nats)).admin.status()).consumers[0]!.handler!;
}

describe("a handler's description", () => {
  it('reaches the CLI, with the defaults in effect', async () => {
    const nats = await startNats();
    await startApp(nats, { controllers: run({}), defaults: { timeout: 90_000 } });

    expect((await cliFor(nats).json('status')).consumers[0].handler).toEqual({
      name: 'TestController.handle',
      subject: 'jobs.{key}',
      options: {
        concurrency: '32',
        timeout: '90s',
        ackWait: '30s',
        'retry.attempts': '5',
        'retry.backoff': 'about 1s, 3s, 9s, 27s, and at most 5m',
        maxAckPending: '20000',
      },
    });
  });

  it.each<[JetStreamHandlerOptions, object]>([
    [{ batch: { size: 10, wait: 250 } }, { concurrency: '4', 'batch.size': '10', 'batch.wait': '250ms' }],
    [{ retry: { attempts: Infinity, backoff: [60_000, '1h'] } }, { 'retry.backoff': '1m, 1h' }],
    [
      { ordered: { key: 'key', partitions: 2, versioned: true } },
      { 'ordered.key': 'key', 'ordered.versioned.gapTimeout': '30s', maxAckPending: '10000 for each partition' },
    ],
    [{ ordered: { key: ['key'], copy: false } }, { 'ordered.copy': 'false', 'ordered.onExhausted': 'park' }],
    [{ group: { key: 'key', rateLimit: { max: 2, per: 1000 } } }, { 'group.rateLimit.per': '1s' }],
    [{ circuitBreaker: true }, { 'circuitBreaker.failures': '5', 'circuitBreaker.probeAfter': '10s' }],
    [{ broadcast: true }, { broadcast: 'true' }],
    [
      { idempotency: true, startAt: new Date(0) },
      { 'idempotency.key': 'message id', startAt: '1970-01-01T00:00:00.000Z' },
    ],
  ])('shows %j', async (options, shown) => {
    expect((await described({ controllers: run(options) })).options).toMatchObject(shown);
  });

  it('shows the schedule of a cron handler', async () => {
    @Controller()
    class Reports {
      @JetStreamCron('0 3 * * *', { name: 'nightly' })
      nightly() {}
    }

    const { name, options } = await described({ controllers: [Reports] });

    expect([name, options['cron.expression'], options.maxAckPending]).toEqual([
      'Reports.nightly',
      '0 3 * * *',
      undefined,
    ]);
  });

  it("shows the server's settings for a bound consumer", async () => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.a', []);
    const config = { filter_subject: 'jobs.*', ack_policy: 'explicit', ack_wait: 7e9, max_deliver: 9 } as const;
    await nats.jsm.consumers.add('JOBS', { durable_name: 'run', ...config });

    const { admin } = await startApp(nats, { controllers: run({ bind: true }) });

    expect((await admin.status()).consumers[0]!.handler!.options).toMatchObject({
      ackWait: '7s',
      'retry.attempts': '9',
    });
  });

  it('has neither the source of a function nor the fields of an object', async () => {
    class Audit {
      token = 'hunter2';
      intercept = (_: unknown, next: () => Promise<any>) => next();
    }
    const options = {
      retry: { backoff: () => 'hunter2'.length },
      idempotency: { key: () => 'hunter2' },
      codec: { password: 'hunter2', encode: () => new Uint8Array(), decode: () => 'hunter2' },
      interceptors: [Audit, new Audit()],
    };

    const description = await described({ controllers: run(options), providers: [Audit] });

    expect(JSON.stringify(description)).not.toContain('hunter2');
    expect(description.options).toMatchObject({
      'retry.backoff': 'function',
      'idempotency.key': 'function',
      codec: 'custom',
      interceptors: 'Audit, Audit',
    });
  });

  it('loses its last options on a server with a tiny max_payload', async () => {
    const controllers = run({ retry: { backoff: range(500) } });

    const { name, options } = await described({ controllers }, 'max_payload: 1400');

    expect([name, options.concurrency, options.maxAckPending]).toEqual(['TestController.handle', '32', undefined]);
  });

  it("takes at most a quarter of a small control bucket, with the other handlers'", async () => {
    const nats = await startNats();
    const controllers = range(20).map((n) => handler(`jobs.${n}`, { retry: { backoff: range(500) } }, () => {}));
    await startApp(nats, { controllers, internalStreams: { maxBytes: 1024 * 1024 } });
    await nats.jsm.streams.update(CONTROL, { max_bytes: 20_000 });

    await startApp(nats, { controllers });

    const { consumers } = await (await startApp(nats)).admin.status();
    expect(consumers.map(({ handler }) => handler!.options.concurrency)).toEqual(range(20).map(() => '32'));
    expect(consumers.map(({ handler }) => JSON.stringify(handler)).join('').length).toBeLessThanOrEqual(5000);
  });

  it('has no options if reading them throws, and the handler starts', async () => {
    const nats = await startNats();
    const codec = {
      encode: () => new Uint8Array(),
      decode: () => 1,
      get ['constructor'](): never {
        throw new Error('not yours');
      },
    };

    const { admin, logs } = await startApp(nats, { controllers: run({ codec }) });

    expect((await admin.status()).consumers[0]!.handler).toMatchObject({ name: 'TestController.handle' });
    expect(logs).toContainEqual(expect.stringContaining('its options cannot be shown to operators: not yours'));
  });

  it('is that of the latest start, and is missing after one of an earlier release', async () => {
    const nats = await startNats();
    for (const concurrency of [1, 2]) await startApp(nats, { controllers: run({ concurrency }) });
    const { admin } = await startApp(nats);
    expect((await admin.status()).consumers[0]!.handler!.options.concurrency).toBe('2');

    const record = await nats.jsm.streams.getMessage(CONTROL, { last_by_subj: '$KV.njs1-control-shop.consumer.*' });
    await nats.js.publish(record!.subject, JSON.stringify({ v: 1, consumer: 'run', stream: 'JOBS', kind: 'shared' }));

    expect((await admin.status()).consumers[0]).not.toHaveProperty('handler');
  });
});

it.each<JetStreamHandlerOptions>([{}, { ordered: { key: 'key', partitions: 2 } }])(
  'counts each delivery of a handler with %j',
  async (options) => {
    const nats = await startNats();
    const { admin } = await startApp(nats, { controllers: run(options) });
    const deliveries = async () => (await admin.status()).consumers[0]!.deliveries;
    expect(await deliveries()).toBe(0);

    for (const key of ['a', 'b', 'c']) await publishAll(nats, `jobs.${key}`, [1, 2]);

    await until(async () => (await deliveries()) === 6);
  },
);

it("counts a retry as a delivery, and the CLI shows each handler's dead letters", async () => {
  const nats = await startNats();
  const work = (_: unknown, { attempt }: { attempt: number }) =>
    Promise.reject(attempt === 1 ? new Error('again') : new NonRetryableError('never'));
  const other = handler('jobs.a.b', { durable: 'other' }, () => {});
  const app = await startApp(nats, { controllers: [...run({ retry: { backoff: [1] } }, work), other] });
  await publishAll(nats, 'jobs.a', [1, 2]);
  await deadLetters(app, 2);
  await allSettled(nats);

  expect((await app.admin.status()).consumers).toMatchObject([{ deliveries: 0 }, { deliveries: 4 }]);
  const { stdout } = await cliFor(nats).run('status');
  expect(stdout).toMatch(
    /HANDLER +CONSUMER +DEAD LETTERS\n\S+ +other +0\nTestController.handle +run +2$[^]*^Dead letters: 2$/m,
  );
});
