import { startApp } from '../support/app';
import { type Nats, startCluster, startNats } from '../support/nats-server';
import { describeOnPostgres, startDatabase } from '../support/postgres';
import { type Command, startProxy, startTcpProxy } from '../support/proxy';
import { range, until } from '../support/wait';
import { spawnScript, type Worker } from '../support/worker';
import type { CronWorkerConfig } from '../workers/cron-worker';
import {
  CONSUMER,
  cron,
  DAY,
  EVERY_SECOND,
  expectEverySecondOnce,
  farFromNow,
  healthOf,
  leaveMissed,
  SCHEDULE,
  start,
  statusOf,
  STREAM,
  TICKS,
} from './support';

const spawnWorker = ({ url }: { url: string }, config: Partial<CronWorkerConfig> = {}) =>
  spawnScript('cron-worker', { url, expression: EVERY_SECOND, cron: { missed: 'all', ackWait: '2s' }, ...config });

const runsOf = (...workers: Worker[]) =>
  workers.flatMap((each) => each.seen('run').map(({ dueAt }) => dueAt as string));
const consumerOf = ({ jsm }: Nats) => jsm.consumers.info(STREAM, CONSUMER);

async function stopAll(...workers: Worker[]) {
  for (const worker of workers) worker.signal('SIGTERM');
  for (const worker of workers) expect(await worker.exited).toEqual({ code: 0, signal: null });
}

it('instances whose clocks are a day ahead and behind run each tick once, and none early', async () => {
  const nats = await startNats();
  const startedAt = Date.now();
  const workers = [DAY, -DAY].map((skew) => spawnWorker(nats, { skew, cron: { missed: 'all' } }));
  for (const worker of workers) await worker.until('ready');
  await until(() => runsOf(...workers).length >= 2);

  await stopAll(workers[0]!);
  await workers[1]!.until('run', runsOf(workers[1]!).length + 2);
  await stopAll(workers[1]!);

  expectEverySecondOnce(runsOf(...workers));
  expect(runsOf(...workers).filter((at) => Date.parse(at) < startedAt || Date.parse(at) > Date.now())).toEqual([]);
});

it('an instance that was frozen while a tick was delivered to it does not run that tick when it wakes', async () => {
  const nats = await startNats();
  // A tick that the test publishes finds the instance idle, which a schedule could not promise.
  // The default `ackWait` keeps the frozen instance's pull open, and a nak stands in for its expiry.
  const config = { expression: farFromNow(), cron: {} };
  const publish = (dueAt: string) => nats.js.publish(TICKS, JSON.stringify({ name: 'report', dueAt }));
  const [first, second] = ['2020-01-01T00:00:00.000Z', '2020-01-02T00:00:00.000Z'];
  const frozen = spawnWorker(nats, config);
  await frozen.until('ready');
  await until(async () => (await consumerOf(nats)).num_waiting > 0);
  frozen.signal('SIGSTOP');
  const { seq } = await publish(first);
  await until(async () => (await consumerOf(nats)).num_ack_pending === 1);
  await nats.nc.request(`$JS.ACK.${STREAM}.${CONSUMER}.1.${seq}.1.0.0`, '-NAK');
  const other = spawnWorker(nats, config);
  await other.until('run');
  await stopAll(other);

  frozen.signal('SIGCONT');
  await publish(second);

  await until(() => runsOf(frozen).includes(second));
  expect([runsOf(other), runsOf(frozen)]).toEqual([[first], [second]]);
});

describeOnPostgres('a transactional handler', () => {
  it('commits each tick once, though an instance is killed at each step', async () => {
    const [nats, database] = [await startNats(), await startDatabase()];
    const db = { schema: database.schema, config: database.config };
    const isAck = ({ subject, body }: Command) => subject.startsWith(`$JS.ACK.${STREAM}.`) && body.startsWith('+ACK');
    const kills: [isStep: (command: Command) => boolean, arrives: boolean][] = [
      [({ subject }) => subject === SCHEDULE, true],
      [({ subject }) => subject === TICKS, false],
      [({ subject }) => subject === TICKS, true],
      [(command) => isAck(command) && !command.subject.endsWith('.0.0.0'), false],
      [(command) => isAck(command) && !command.subject.endsWith('.0.0.0'), true],
    ];
    const cron = { missed: 'all', ackWait: '1s', retry: { maxCrashes: 100 } } as const;
    for (const [isStep, arrives] of kills) {
      const proxy = await startProxy(nats.server);
      const worker = spawnWorker(proxy, { db, cron });
      let isKilled = false;
      proxy.drops = (command) => {
        if (isKilled || !isStep(command)) return isKilled;
        isKilled = worker.signal('SIGKILL');
        return !arrives;
      };
      await worker.exited;
    }
    await spawnWorker(nats, { db, cron, diesInHandler: true }).exited;
    const lastKillAt = Date.now();

    const survivor = spawnWorker(nats, { db, cron });
    await until(() => runsOf(survivor).some((at) => Date.parse(at) > lastKillAt));
    survivor.signal('SIGKILL');
    await survivor.exited;

    const due = (await database.query('select name from effects order by id')).map(({ name }) => name);
    const { since } = (await nats.jsm.streams.getMessage(STREAM, { last_by_subj: SCHEDULE }))!.json<{
      since: number;
    }>();
    expectEverySecondOnce(due);
    expect(Date.parse(due[0])).toBe(Math.floor(since / 1000) * 1000 + 1000);
    expect(Date.parse(due.at(-1))).toBeGreaterThan(lastKillAt - 1000);
  });
});

it('loses and repeats no tick when a cluster loses the leader of its stream', async () => {
  const cluster = await startCluster();
  const job = cron(EVERY_SECOND, { missed: 'all', idempotency: true, ackWait: '2s' });
  const connection = { servers: cluster.servers.map(({ url }) => url) };
  const options = () => ({ controllers: job.controllers, streams: [], connection, internalStreams: { replicas: 3 } });
  await Promise.all(range(2).map(() => startApp(cluster, options())));
  await until(() => job.due.length > 0);
  const { leader } = (await cluster.jsm.streams.info(STREAM)).cluster!;
  const names = await Promise.all(cluster.servers.map(async (each) => (await each.connect()).nc.info!.server_name));

  await cluster.servers[names.indexOf(leader!)]!.stop('SIGKILL');
  const killedAt = Date.now();

  await until(() => Date.parse(job.due.at(-1)!) > killedAt + 1000, 50_000);
  // The record of `idempotency` can be lost with the leader, but no second tick is stored for one due time.
  expectEverySecondOnce([...new Set(job.due)]);
  expect(job.due).toEqual([...job.due].sort());
});

it("notices that the server's clock has jumped forward, and repeats no tick when it jumps back", async () => {
  const nats = await startNats();
  let jump = 0;
  const shift = (_: string, time: string) =>
    `"ts":"${new Date(Date.parse(`${time}Z`) + jump).toISOString().slice(0, 19)}`;
  const proxy = await startTcpProxy(nats.server, () => ({
    down: (chunk, pass) => pass(Buffer.from(chunk.toString('latin1').replace(/"ts":"([\dT:-]{19})/g, shift), 'latin1')),
  }));
  // The next tick is further away than the longest timer of Node.
  const job = cron(`0 0 1 ${((new Date().getUTCMonth() + 6) % 12) + 1} *`);
  const { app } = await startApp({ url: `nats://127.0.0.1:${proxy.port}` }, { controllers: job.controllers });
  // By the second check, the instance has gone to sleep until its next tick.
  for (const _ of range(2)) expect(await healthOf(app)).toEqual({ status: 'up', problems: [], warnings: [] });

  jump = 365 * DAY;
  await until(() => job.due.length > 0, 40_000);
  jump = 0;

  await until(async () => (await healthOf(app)).warnings.some((each) => each.includes("server's clock was set back")));
  expect(job.due).toHaveLength(1);
});

it('health is down while the server takes a tick for a duplicate of something that is not in its place', async () => {
  const nats = await startNats();
  const expression = farFromNow();
  await leaveMissed(nats, expression, 1);
  const { config } = await nats.jsm.streams.info(STREAM);
  await nats.jsm.streams.update(STREAM, { ...config, duplicate_window: 3600e9 });
  const { overdueSince } = (await statusOf((await startApp(nats)).app)).cron!;
  await nats.js.publish('_NJS1.cron.shop.other', '', { msgID: `report:${overdueSince!.toISOString()}` });

  const { app } = await start(nats, cron(expression));

  await until(async () => (await healthOf(app)).problems.some((each) => each.includes('as a duplicate')));
});

it('resumes after a purge of its two subjects while a tick waits for its retry', async () => {
  const nats = await startNats();
  const job = cron(
    EVERY_SECOND,
    { retry: { backoff: ['1h'] } },
    () => job.due.length === 1 && Promise.reject(new Error('once')),
  );
  // Another schedule's record keeps the purge from emptying the stream.
  await leaveMissed(nats, EVERY_SECOND, 0);
  await nats.js.publish('_NJS1.cron.shop.schedule.other', '');
  await start(nats, job);
  await until(() => job.due.length > 0);

  await nats.jsm.streams.purge(STREAM, { filter: '_NJS1.cron.shop.*.report' });

  await until(() => job.due.length > 2);
});

it.each(['delete', 'purge'] as const)('resumes after a %s of its stream, and runs no tick again', async (action) => {
  const nats = await startNats();
  const job = cron(EVERY_SECOND, { missed: 'all' });
  await start(nats, job);
  await until(() => job.due.length > 0);

  await nats.jsm.streams[action](STREAM);
  const deletedAt = Date.now();

  await until(() => Date.parse(job.due.at(-1)!) > deletedAt);
  expect(job.due).toEqual([...new Set(job.due)]);
  expect((await nats.jsm.streams.info(STREAM)).config).toMatchObject({ max_msgs_per_subject: 1 });
});
