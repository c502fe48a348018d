import type { JetStreamHandlerOptions } from 'nest-jetstream';
import { brokerOf } from '../operations/many-letters';
import { startApp } from '../support/app';
import { type Nats, startCluster } from '../support/nats-server';
import { itWith, itWithout } from '../support/server-features';
import { gate, range, until } from '../support/wait';
import { copyOf, healthOf, isAccepted, LIMITS, MIB, publishJob, publishJobs, recorder } from './support';

const JOBS = { name: 'JOBS', subjects: ['jobs.>'], num_replicas: 3 };

/**
 * Fills each replica to just past `bytes`, and waits for a refusal. The servers learn of each other's use late, so a
 * publisher that simply runs until it is refused can pass the limit by more than the whole reserve.
 */
async function fillJustPast(nats: Pick<Nats, 'js' | 'jsm'>, bytes: number) {
  const used = async () => (await nats.jsm.streams.list().next()).reduce((sum, { state }) => sum + state.bytes, 0);
  let count = 0;
  const publish = async (size: number) => (await isAccepted(publishJob(nats, count, size))) && ++count;
  while ((await used()) <= bytes && (await publish(50_000)));
  await until(async () => !(await publish(0)));
  return count;
}

it.each<[string, JetStreamHandlerOptions]>([
  ['no options', {}],
  ['idempotency', { idempotency: true }],
  ['order', { ordered: { key: 'key', copy: false } }],
])('a worker with %s starts and drains a replicated work queue that has filled the account', async (_, options) => {
  // An account's limit counts every replica.
  const nats = await startCluster(LIMITS.account(3 * 3));
  const streams = [{ ...JOBS, retention: 'workqueue' as const }];
  await (await startApp(nats, { streams, controllers: recorder(options).controllers })).app.close();
  const count = await fillJustPast(nats, 3 * MIB);
  const { controllers, done, numbers } = recorder(options);

  await startApp(nats, { streams, controllers });

  await until(() => done.length >= count);
  expect(numbers()).toEqual(range(count));
});

it('health names a lack of storage as a possible cause when full servers stop electing leaders', async () => {
  const nats = await startCluster(LIMITS.server(2));
  const app = await startApp(nats, { streams: [JOBS], controllers: recorder({}).controllers });

  // The last publish is refused or never answered, depending on which server fills first.
  await expect(publishJobs(nats, 100, 50_000)).rejects.toThrow();

  await until(async () => (await healthOf(app)).problems.some((text) => text.includes('servers are full')), 40_000);
});

itWith('reliableSourcing')('a replicated copy at its limit drops nothing', async () => {
  const nats = await startCluster();
  const { open, opened } = gate();
  const options = { ordered: { key: 'key', partitions: 4, maxBytes: 3 * MIB } };
  const { controllers, done, numbers, outOfOrder } = recorder(options, () => opened);
  const app = await startApp(nats, { streams: [JOBS], controllers });

  for (const n of range(120)) await publishJob(nats, n, n % 3 === 0 ? 200_000 : 10);

  await until(async () => (await healthOf(app, 1000)).warnings.length > 0);
  expect((await copyOf(nats)).state.bytes).toBeLessThanOrEqual(3 * MIB);
  open();
  await until(() => done.length >= 120);
  expect(numbers()).toEqual(range(120));
  expect(outOfOrder()).toEqual([]);
});

itWithout('reliableSourcing')('a copy loses its limit before it gets replicas, which would drop messages', async () => {
  const nats = await startCluster();
  const { controllers, done, numbers } = recorder({ ordered: { key: 'key', partitions: 2, maxBytes: 3 * MIB } });
  await (await startApp(nats, { streams: [{ ...JOBS, num_replicas: 1 }], controllers })).app.close();

  const { logs } = await startApp(nats, { streams: [JOBS], controllers });

  expect(logs).toContainEqual(expect.stringContaining('could drop the messages that a limit holds back'));
  expect((await copyOf(nats)).config).toMatchObject({ max_bytes: -1, num_replicas: 3 });
  await publishJobs(nats, 10, 500_000);
  await until(() => done.length >= 10, 60_000);
  expect(numbers()).toEqual(range(10));
});

itWith('reliableSourcing')(
  'a copy loses its default limit if the account cannot reserve it for more replicas',
  async () => {
    const nats = await startCluster(LIMITS.account(30));
    const { controllers, done } = recorder({ ordered: { key: 'key', partitions: 2 } });
    await (await startApp(nats, { streams: [{ ...JOBS, num_replicas: 1 }], controllers })).app.close();

    const { logs } = await startApp(nats, { streams: [JOBS], controllers });

    expect(logs).toContainEqual(expect.stringContaining('has no size limit'));
    expect((await copyOf(nats)).config).toMatchObject({ max_bytes: -1, num_replicas: 3 });
    await until(() => publishJob(nats, 0, 0).catch(() => false));
    await until(() => done.length >= 1, 60_000);
  },
);

it("a purge keeps unsettled messages that a consumer's new leader does not count yet", async () => {
  const nats = await startCluster();
  const { open, opened } = gate();
  const started: number[] = [];
  const options = { ordered: { key: 'key', partitions: 1 }, ackWait: '3s' };
  const { controllers } = recorder(options, (n) => (started.push(n), opened));
  const broker = brokerOf(await startApp(nats, { streams: [JOBS], controllers }));
  await publishJobs(nats, 4, 0);
  await until(() => started.length === 4);
  const consumers = broker.consumers.bind(broker);
  let readings = 0;

  broker.consumers = async (stream) => {
    const states = await consumers(stream);
    if (stream.startsWith('njs1-partitions-')) readings++;
    return states.map((state) => ({ ...state, unsettled: 0, settledUpTo: state.deliveredUpTo }));
  };
  const kept = async () => (await copyOf(nats)).state.messages;
  await until(async () => readings >= 2 || (await kept()) < 4);

  expect(await kept()).toBe(4);
  open();
});
