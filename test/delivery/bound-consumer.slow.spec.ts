import type { ConsumerConfig } from '@nats-io/jetstream';
import { allSettled, deadLetters, handler, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { range, sleep, until } from '../support/wait';
import { startWorker } from '../support/worker';

const bound = { durable: 'theirs', bind: true };

async function withConsumer(config: Partial<ConsumerConfig>) {
  const nats = await startNats();
  await publishAll(nats, 'jobs.run', []);
  const made = await nats.jsm.consumers.add('JOBS', {
    durable_name: 'theirs',
    ack_policy: 'explicit',
    filter_subject: 'jobs.run',
    ...config,
  });
  return { ...nats, made };
}

describe('a bound consumer', () => {
  it('is left unchanged, and extended at the pace of its backoff and not its ack_wait', async () => {
    const nats = await withConsumer({ ack_wait: 60e9, max_deliver: 3, backoff: [600e6, 30e9] });
    let runs = 0;
    const controllers = [handler('jobs.run', bound, () => (runs++, sleep(1800)))];
    for (const _ of range(3)) await startApp(nats, { controllers });

    await publishAll(nats, 'jobs.run', [1]);
    await allSettled(nats);

    const info = await nats.jsm.consumers.info('JOBS', 'theirs');
    expect([runs, info.delivered.consumer_seq]).toEqual([1, 1]);
    expect(info.config).toEqual(nats.made.config);
  });

  it("gets the handler's delays and not the sum with its own, and a dead letter with the real error at max_deliver", async () => {
    const nats = await withConsumer({ max_deliver: 3, backoff: [1e9, 3600e9] });
    const starts: number[] = [];
    const app = await startApp(nats, {
      controllers: [
        handler('jobs.run', { ...bound, retry: { attempts: 10, backoff: [200] } }, () => {
          starts.push(performance.now());
          throw new Error('declined');
        }),
      ],
    });

    await publishAll(nats, 'jobs.run', [1]);

    expect(await deadLetters(app, 1)).toMatchObject([
      { reason: 'exhausted', attempts: 3, error: { message: 'declined' } },
    ]);
    expect(starts[2]! - starts[1]!).toBeGreaterThan(195);
  });

  it('stores one dead letter on three workers when its last delivery dies', async () => {
    const nats = await withConsumer({ max_deliver: 2, backoff: [400e6] });
    const workers = await Promise.all(range(5).map(() => startWorker({ url: nats.url, handler: bound })));
    const app = await startApp(nats);

    await publishAll(nats, 'jobs.run', [{ n: 1, killsWorker: true }]);
    await deadLetters(app, 1);
    const [advisories] = await nats.jsm.streams.names('$JS.EVENT.>').next();
    await allSettled(nats, advisories);

    const letters = await app.admin.listDeadLetters();
    expect(letters).toMatchObject([
      { consumer: 'theirs', subject: 'jobs.run', reason: 'max-deliveries', attempts: 2, sequence: 1 },
    ]);
    expect(JSON.parse(Buffer.from(letters[0]!.data).toString())).toEqual({ n: 1, killsWorker: true });
    expect(workers.filter(({ hasExited }) => hasExited)).toHaveLength(2);
  });

  it.each([
    ['its own stream', false],
    ["an operator's stream", true],
  ])('keeps an advisory in %s while all workers are down', async (_, operatorCaptures) => {
    const nats = await withConsumer({ max_deliver: 1, ack_wait: 200e6 });
    if (operatorCaptures) await nats.jsm.streams.add({ name: 'OPS', subjects: ['$JS.EVENT.ADVISORY.>'] });
    const controllers = [handler('jobs.run', bound, () => {})];
    await (await startApp(nats, { controllers })).app.close();
    let advised = false;
    nats.nc.subscribe('$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.>', {
      callback: () => void (advised = true),
    });

    await publishAll(nats, 'jobs.run', ['abandoned']);
    const foreign = await nats.js.consumers.get('JOBS', 'theirs');
    await until(async () => (await foreign.next({ expires: 1000 }), advised));

    const app = await startApp(nats, { controllers });
    expect(await deadLetters(app, 1)).toMatchObject([{ reason: 'max-deliveries', subject: 'jobs.run' }]);
  });

  it('does not store a second dead letter for a message whose termination was lost', async () => {
    const nats = await withConsumer({ max_deliver: 1, ack_wait: 300e6 });
    const proxy = await startProxy(nats.server);
    proxy.drops = ({ body }) => body === '+TERM';
    const app = await startApp(proxy, {
      controllers: [handler('jobs.run', bound, () => Promise.reject(new Error('declined')))],
    });

    await publishAll(nats, 'jobs.run', [1]);
    await until(() => proxy.acks('+ACK').some(({ subject }) => subject.includes('advisories')));
    proxy.drops = () => false;

    expect(await app.admin.listDeadLetters()).toMatchObject([{ reason: 'exhausted' }]);
  });

  it('prefetches nothing if it has max_deliver, which a hand-back would use up', async () => {
    const nats = await withConsumer({ max_deliver: 1 });
    await publishAll(nats, 'jobs.run', range(300));
    const runs: number[] = [];
    const app = await startApp(nats, {
      controllers: [handler('jobs.run', { ...bound, concurrency: 1 }, (n) => (runs.push(n), n === 200 && sleep(300)))],
    });
    await until(() => runs.includes(200));

    await app.app.close();

    const info = await nats.jsm.consumers.info('JOBS', 'theirs');
    expect([runs.length, info.delivered.stream_seq, info.num_ack_pending]).toEqual([201, 201, 0]);
  });

  it("keeps the handler's own error when the dead letter could not be stored on the last delivery", async () => {
    const nats = await withConsumer({ max_deliver: 1 });
    const app = await startApp(nats, {
      controllers: [handler('jobs.run', bound, () => Promise.reject(new Error('declined')))],
    });
    await nats.jsm.streams.update('njs1-dead-shop', { max_bytes: 1 });

    await publishAll(nats, 'jobs.run', [1]);
    await until(() => app.errors.some(({ consumer }) => consumer?.includes('advisories')));
    await nats.jsm.streams.update('njs1-dead-shop', { max_bytes: -1 });

    expect(await deadLetters(app, 1)).toMatchObject([{ reason: 'exhausted', error: { message: 'declined' } }]);
  });

  it('keeps to its limits on pulls', async () => {
    const nats = await withConsumer({ max_batch: 3, max_expires: 500e6, max_bytes: 2000 });
    await publishAll(nats, 'jobs.run', range(200));
    let runs = 0;
    const app = await startApp(nats, { controllers: [handler('jobs.run', bound, () => runs++)] });
    await allSettled(nats);
    expect([runs, app.errors]).toEqual([200, []]);
  });

  it('does not hand the handler a subject that it was not written for', async () => {
    const nats = await withConsumer({ filter_subject: 'jobs.*' });
    const subjects: string[] = [];
    const app = await startApp(nats, {
      controllers: [handler('jobs.run', { ...bound, retry: { attempts: 1 } }, (_, ctx) => subjects.push(ctx.subject))],
    });

    await publishAll(nats, 'jobs.cancel', [1]);
    await publishAll(nats, 'jobs.run', [2]);
    await allSettled(nats);

    expect(subjects).toEqual(['jobs.run']);
    expect(await app.admin.listDeadLetters()).toMatchObject([{ subject: 'jobs.cancel' }]);
    expect(app.logs).toContainEqual(expect.stringContaining('Messages outside jobs.run will fail'));
  });
});
