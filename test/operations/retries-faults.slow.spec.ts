import type { JetStreamHandlerOptions } from 'nest-jetstream';
import { fill, LIMITS } from '../storage/support';
import { handler, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { itWith } from '../support/server-features';
import { gate, until } from '../support/wait';
import { ATTEMPTS, consumer, delayOnDisk, failing, HOUR, noRecordLeft, waiting } from './retries';

const ORDERED = { ordered: { key: 'key', partitions: 1 } };
/** Just over the margin, so that the worker records the message's return. */
const LONG_ENOUGH = { retry: { backoff: [2100], attempts: 2 } };

async function startFailed(options: JetStreamHandlerOptions = {}, config?: string) {
  const nats = await startNats(config);
  const job = failing(options);
  const app = await startApp(nats, { controllers: job.controllers() });
  await app.publisher.publish('jobs.a', 1, options.ordered ? { version: 1 } : {});
  await waiting(app);
  job.isMended = true;
  return { nats, job, app };
}

describe('a retry after a long wait', () => {
  it('runs though the server is full', async () => {
    const nats = await startNats(LIMITS.server(1));
    const attempts: number[] = [];
    const filled = gate();
    const controller = handler('jobs.a', { durable: consumer, ...LONG_ENOUGH }, async (_, { attempt }) => {
      if (attempts.push(attempt) === 1) throw new Error('bank down');
      await filled.opened;
    });
    const app = await startApp(nats, { controllers: [controller] });
    await publishAll(nats, 'jobs.a', [1]);
    await waiting(app);

    await fill(nats);
    filled.open();

    await noRecordLeft(nats);
    expect(attempts).toEqual([1, 2]);
  });

  it('runs though its return cannot be recorded, and leaves no record', async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    proxy.drops = ({ subject, body }) => subject.startsWith('$KV.njs1-attempts') && body.includes('"delay":0');
    const attempts: number[] = [];
    const controller = handler('jobs.a', { durable: consumer, ...LONG_ENOUGH }, (_, { attempt }) => {
      if (attempts.push(attempt) === 1) throw new Error('bank down');
    });
    const app = await startApp(proxy, { controllers: [controller] });

    await publishAll(nats, 'jobs.a', [1]);

    await until(() => attempts.length === 2);
    await noRecordLeft(nats);
    expect([attempts, app.errors]).toMatchObject([[1, 2], [{ source: 'attempts' }]]);
  });
});

describe('retryNow', () => {
  it.each<[string, JetStreamHandlerOptions]>([
    ['a versioned handler', { ordered: { ...ORDERED.ordered, versioned: true } }],
    ['a handler with a closed breaker', { circuitBreaker: true }],
  ])('runs the retry of %s', async (_, options) => {
    const { nats, job, app } = await startFailed(options);

    expect(await app.admin.retryNow(consumer, 1)).toBe(true);

    await noRecordLeft(nats);
    expect([job.runs, app.errors]).toEqual([['1/1', '1/2'], []]);
  });

  it('runs the retry of a parked key after its redrive', async () => {
    const { nats, job, app } = await startFailed({ ...ORDERED, retry: { attempts: 2, backoff: ['1h'] } });
    job.isMended = false;
    await app.admin.retryNow(consumer, 1);
    await until(async () => (await app.admin.listDeadLetters()).length === 1);
    await app.admin.redrive({ consumer });
    await until(() => job.runs.length === 3);
    await waiting(app);
    job.isMended = true;

    expect(await app.admin.retryNow(consumer, 1)).toBe(true);

    await noRecordLeft(nats);
    expect(job.runs).toEqual(['1/1', '1/2', '1/1', '1/2']);
  });

  it('still has its effect if the server restarts before a worker pulls', async () => {
    const { nats, job, app } = await startFailed({}, 'max_payload: 1MB');
    await app.app.close();
    await delayOnDisk(nats, true);
    await (await startApp(nats)).admin.retryNow(consumer, 1);
    await delayOnDisk(nats, false);

    await nats.server.stop();
    await nats.server.start();
    await startApp(nats, { controllers: job.controllers() });

    await until(() => job.runs.length > 1);
    expect(job.runs).toEqual(['1/1', '1/2']);
  });

  it('runs the retry of a bound consumer whose own backoff grows', async () => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.a', [1]);
    const backoff = [30_000, HOUR].map((millis) => millis * 1e6);
    await nats.jsm.consumers.add('JOBS', { durable_name: consumer, ack_policy: 'explicit', max_deliver: 5, backoff });
    const job = failing({ bind: true });
    const app = await startApp(nats, { controllers: job.controllers() });

    for (const runs of [2, 3]) {
      await until(() => app.admin.retryNow(consumer, 1));
      await until(() => job.runs.length === runs);
    }

    expect(job.runs).toEqual(['1/1', '1/2', '1/3']);
  });

  it('says when the retry starts at the latest, if its nak gets no answer', async () => {
    const { nats, job } = await startFailed();
    const proxy = await startProxy(nats.server);
    const { admin } = await startApp(proxy);
    proxy.drops = ({ body }) => body.startsWith('-NAK') && (proxy.cut(), true);

    await expect(admin.retryNow(consumer, 1)).rejects.toThrow(/The retry has started, or else it starts at 2/);

    expect(job.runs).toEqual(['1/1']);
  });

  it('finds nothing to run, and creates nothing, if the attempts bucket is gone', async () => {
    const { nats, app } = await startFailed();
    await app.app.close();
    await nats.jsm.streams.delete(ATTEMPTS);
    const { admin } = await startApp(nats, { streams: [] });
    const before = await nats.jsm.streams.names().next();

    expect([await admin.retryNow(consumer, 1), await admin.listRetries()]).toEqual([
      false,
      { retries: [], next: null },
    ]);

    expect(await nats.jsm.streams.names().next()).toEqual(before);
  });
});

describe('listRetries', () => {
  itWith('durableSourcing')(
    "shows the subject of an ordered handler's message that has left a work queue",
    async () => {
      const nats = await startNats();
      const streams = [{ name: 'JOBS', subjects: ['jobs.>'], retention: 'workqueue' as const }];
      const app = await startApp(nats, { streams, controllers: failing(ORDERED).controllers() });
      await publishAll(nats, 'jobs.a', [1]);
      await until(async () => (await nats.jsm.streams.info('JOBS')).state.messages === 0);

      expect(await waiting(app)).toMatchObject([{ sequence: 1, subject: 'jobs.a' }]);
    },
  );
});
