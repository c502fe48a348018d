import { type JetStreamHandlerOptions, NonRetryableError } from 'nest-jetstream';
import { deadLetters, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { itWith, itWithout } from '../support/server-features';
import { gate, range, until } from '../support/wait';
import { copyOf, fill, healthOf, isAccepted, LIMITS, MIB, publishJob, publishJobs, recorder } from './support';

const streams = [{ name: 'JOBS', subjects: ['jobs.>'], retention: 'workqueue' as const }];

describe.each(['server', 'account'] as const)('on a full %s', (owner) => {
  /** Fills the storage with jobs, after a worker with those options has run and stopped. */
  async function fillWhileDown(options: JetStreamHandlerOptions, sizes?: number[]) {
    const nats = await startNats(LIMITS[owner](6));
    await (await startApp(nats, { streams, controllers: recorder(options).controllers })).app.close();
    return { nats, count: await fill(nats, sizes) };
  }

  it('a worker starts for the first time, drains a work queue, and is then listed', async () => {
    const nats = await startNats(LIMITS[owner](4));
    await nats.jsm.streams.add(streams[0]!);
    const count = await fill(nats);
    const { controllers, done, numbers } = recorder({});

    await startApp(nats, { streams, controllers });

    await until(() => done.length >= count);
    expect(numbers()).toEqual(range(count));
    const { admin } = await startApp(nats, { streams });
    await until(async () => (await admin.status()).consumers.length === 1);
  });

  it.each<[string, JetStreamHandlerOptions]>([
    ['idempotency', { idempotency: true }],
    ['a rate limit', { rateLimit: { max: 1000, per: '1s' } }],
    ['order and no copy', { ordered: { key: 'key', copy: false } }],
  ])('a worker with %s drains a work queue', async (_, options) => {
    const { nats, count } = await fillWhileDown(options);
    const { controllers, done, numbers } = recorder(options);

    await startApp(nats, { streams, controllers });

    await until(() => done.length >= count);
    expect(numbers()).toEqual(range(count));
  });

  itWith('durableSourcing')('an ordered worker drains a work queue through its copy', async () => {
    const options = { ordered: { key: 'key', partitions: 2 } };
    const { nats, count } = await fillWhileDown(options);
    const { controllers, done, numbers, outOfOrder } = recorder(options);

    await startApp(nats, { streams, controllers });

    await until(() => done.length >= count);
    expect(numbers()).toEqual(range(count));
    expect(outOfOrder()).toEqual([]);
  });

  it('large messages that all fail are retried and become dead letters', async () => {
    const options = { retry: { attempts: 2, backoff: [1] } };
    const { nats, count } = await fillWhileDown(options, [900_000]);
    const { controllers } = recorder(options, () => Promise.reject(new Error('failed')));

    const app = await startApp(nats, { streams, controllers });

    expect((await deadLetters(app, count)).map(({ attempts }) => attempts)).toEqual(range(count).map(() => 2));
  });

  it('a handler that has no reserve waits, and health says so until there is room', async () => {
    const nats = await startNats(LIMITS[owner](4));
    await nats.jsm.streams.add(streams[0]!);
    const count = await fill(nats);
    const { controllers, done } = recorder({ idempotency: true });

    const app = await startApp(nats, { streams, controllers });

    await until(async () => (await healthOf(app, 500)).status === 'down');
    expect(await healthOf(app, 500)).toMatchObject({
      problems: [expect.stringContaining(`The NATS ${owner} is full`)],
      warnings: [expect.stringMatching(/is full .*Waiting for room: .*handlers with `idempotency`/)],
    });
    expect(done).toEqual([]);
    await nats.jsm.streams.purge('JOBS', { seq: 11 });
    await until(() => done.length === count - 10);
  });

  it('an ordered worker purges a copy that has filled it', async () => {
    const nats = await startNats(LIMITS[owner](8));
    await nats.jsm.streams.add({ name: 'JOBS', subjects: ['jobs.>'] });
    const count = 85;
    await publishJobs(nats, count, 50_000);
    const { open, opened } = gate();
    const options = { ordered: { key: 'key', partitions: 2, maxBytes: Infinity } };
    const { controllers, done, numbers, outOfOrder } = recorder(options, () => opened);
    await startApp(nats, { controllers });
    await until(async () => (await nats.jsm.getAccountInfo()).storage > 8 * MIB - 60_000);

    open();

    await until(() => done.length >= count);
    expect(numbers()).toEqual(range(count));
    expect(outOfOrder()).toEqual([]);
    // Once the copy has room, it is purged every ten seconds, and the last messages can miss a round.
    await until(async () => (await copyOf(nats)).state.messages === 1, 40_000);
    expect(await isAccepted(publishJob(nats, count, MIB / 2))).toBe(true);
  });

  it('an ordered worker with no lease and no reserve purges what an earlier one settled, and continues', async () => {
    const nats = await startNats(LIMITS[owner](8));
    const { controllers, done, numbers } = recorder({ ordered: { key: 'key', partitions: 2 } });
    const earlier = await startApp(nats, { controllers });
    await publishJobs(nats, 20, 100_000);
    await until(() => done.length === 20);
    await earlier.app.close();
    await nats.jsm.streams.purge('KV_njs1-attempts-shop');
    await nats.jsm.streams.add({ name: 'LOGS', subjects: ['logs.>'] });
    for (const bytes of [50_000, 1000, 0]) while (await isAccepted(nats.js.publish('logs.a', 'x'.repeat(bytes))));

    await startApp(nats, { controllers });

    await until(() => isAccepted(publishJob(nats, 20, 100_000)));
    await until(() => done.length >= 21);
    expect(numbers()).toEqual(range(21));
  });

  it('an ordered worker renews its leases while publishers take all free room, and restores the reserve', async () => {
    const options = { ordered: { key: 'key', copy: false }, ackWait: '2s' };
    const { nats, count } = await fillWhileDown(options);
    const { open, opened } = gate();
    const { controllers, done, outOfOrder } = recorder(options, () => opened);
    await startApp(nats, { streams, controllers });
    const heartbeats = async () => (await nats.jsm.streams.info('KV_njs1-order-shop')).state.last_seq;
    const goal = (await heartbeats()) + 6;
    let accepted = 0;

    await until(async () => {
      while (await isAccepted(publishJob(nats, count + accepted, 1000))) accepted++;
      return (await heartbeats()) >= goal;
    });
    open();

    await until(() => done.length >= count + accepted);
    expect(outOfOrder()).toEqual([]);
    await until(async () => (await nats.jsm.streams.info('KV_njs1-attempts-shop')).state.bytes > 1.25 * MIB);
  });

  it("an operator's redrive leaves the part of the reserve that the workers' records need", async () => {
    const nats = await startNats(LIMITS[owner](12));
    const failing = recorder({}, () => Promise.reject(new NonRetryableError('failed')));
    const worker = await startApp(nats, { streams, controllers: failing.controllers });
    await publishJobs(nats, 64, 100_000);
    await deadLetters(worker, 64);
    await worker.app.close();
    await fill(nats);
    const operator = await startApp(nats, { streams: [] });

    await expect(operator.admin.redrive({ consumer: 'work' })).rejects.toThrow(`The NATS ${owner} is full`);
    await operator.app.close();
    await fill(nats);

    const { controllers, done } = recorder({ idempotency: true });
    await startApp(nats, { streams, controllers });
    await until(() => done.some(({ n }) => n === 0));
  });

  it('the application cannot publish into the reserve', async () => {
    const nats = await startNats(LIMITS[owner](4));
    const app = await startApp(nats, { controllers: recorder({ idempotency: true }).controllers });
    await nats.jsm.streams.add({ name: 'LOGS', subjects: ['logs.>'] });
    while (await isAccepted(nats.js.publish('logs.a', 'x'.repeat(50_000))));

    await expect(app.publisher.publish('logs.a', 'x'.repeat(50_000))).rejects.toMatchObject({ code: 'refused' });

    expect((await healthOf(app)).warnings).toEqual([expect.stringContaining('Waiting for room: publishers.')]);
  });

  itWithout('reliableSourcing')(
    'a new copy is refused, because this server would drop its first messages',
    async () => {
      const nats = await startNats(LIMITS[owner](4));
      await nats.jsm.streams.add({ name: 'JOBS', subjects: ['jobs.>'] });
      await fill(nats);

      const start = startApp(nats, { controllers: recorder({ ordered: { key: 'key' } }).controllers });

      await expect(start).rejects.toThrow(`would drop the first messages. The NATS ${owner} is full`);
    },
  );
});

it('the reserve leaves most of a very small server to publishers', async () => {
  const nats = await startNats(LIMITS.server(1));
  const { controllers, done } = recorder({ idempotency: true });
  const { logs } = await startApp(nats, { controllers });

  await publishJobs(nats, 12, 50_000);

  await until(() => done.length === 12);
  expect(logs).toContainEqual(expect.stringContaining('no room for the whole storage reserve'));
});
