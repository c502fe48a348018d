import { headersFrom } from '../../lib/broker/headers';
import { timerSubject } from '../../lib/core/topology/names';
import { addTiming } from '../../lib/features/scheduling/timing';
import { allSent, startBoth, startSqlApp } from '../sql/support';
import { startApp } from '../support/app';
import { startCluster, startNats } from '../support/nats-server';
import { describeOnPostgres } from '../support/postgres';
import { startProxy, startTcpProxy } from '../support/proxy';
import { range, sleep, sorted, until } from '../support/wait';
import { spawnScript } from '../support/worker';
import { startMetrics } from '../telemetry/support';
import type { TimerWorkerConfig } from '../workers/timer-worker';
import { allFired, describeWithTimers, JOBS, later, startTimers, waiting } from './support';

const HOUR = 3_600_000;
const spawnTimerWorker = (config: TimerWorkerConfig) => spawnScript('timer-worker', config);

describeWithTimers('a timer', () => {
  it.each([
    ['one replica', startNats, {}],
    ['a work queue', startNats, { retention: 'workqueue' }],
    ['three replicas', startCluster, { num_replicas: 3 }],
  ] as const)(
    'that races its cancellation or its replacement keeps their promises, on %s',
    async (_, start, stream) => {
      const nats = await start();
      const app = await startTimers(nats, stream);
      // The slow link puts the due time between a change's read and its write. Many timers make a round of firings long.
      const link = await startTcpProxy(nats.server);
      const streams = [{ ...JOBS, ...stream, max_msg_size: 2000 }];
      const { publisher } = await startApp({ url: `nats://127.0.0.1:${link.port}` }, { streams });
      const [cancelled, unknown]: [number[], number[]] = [[], []];
      const [rounds, size] = [3, 400];

      for (const round of range(rounds)) {
        link.setDelay();
        const at = Date.now() + 900;
        const numbers = range(size).map((index) => round * size + index);
        await publisher.publishMany(numbers.map((n) => ({ subject: `jobs.${n}`, data: n, timer: 't', at })));
        link.setDelay({ up: 5 });
        await Promise.all(
          numbers.map(async (n) => {
            // A tenth come early, so that some are in time on any machine.
            await sleep(Math.max(0, n % 20 < 2 ? 0 : at - Date.now() - ((n * 7) % 90)));
            if (n % 2) return publisher.publish(`jobs.${n}`, -n, { timer: 't', delay: 1500 });
            await publisher.cancel(`jobs.${n}`, 't').then(
              (wasInTime) => wasInTime && cancelled.push(n),
              (error) =>
                unknown.push(n) && expect([error.code, stream]).toEqual(['timeout', { retention: 'workqueue' }]),
            );
          }),
        );
      }

      await allFired(nats, app);
      const all = range(rounds * size);
      const isKnown = (n: number) => n % 2 === 0 && !unknown.includes(n);
      const fired = sorted([...new Set(app.payloads())]);
      expect(fired.filter(isKnown)).toEqual(all.filter((n) => isKnown(n) && !cancelled.includes(n)));
      expect(fired.filter((n) => n < 0)).toEqual(sorted(all.filter((n) => n % 2).map((n) => -n)));
      if (!('retention' in stream)) expect(app.runs).toHaveLength(fired.length);
    },
  );

  it('outlives a kill of its publisher and of the server, and so does its cancellation', async () => {
    const nats = await startNats();
    const first = await startTimers(nats, {}, { controllers: [] });
    const changes = [
      ...['kept', 'cancelled', 'replaced', 'late'].map((name) => ({ subject: `jobs.${name}`, n: 0, delay: HOUR })),
      { subject: 'jobs.cancelled' },
      { subject: 'jobs.replaced', n: 1, delay: 1000 },
    ];
    const worker = spawnTimerWorker({ url: nats.url, changes });
    await worker.until('done');
    await first.app.close();

    worker.signal('SIGKILL');
    await nats.server.stop('SIGKILL');
    await nats.server.start();

    const app = await startTimers(nats);
    expect(await app.publisher.cancel('jobs.late', 't')).toBe(true);
    await until(() => app.runs.length > 0);
    expect([app.payloads(), await waiting(app)]).toMatchObject([[1], [{ subject: 'jobs.kept' }]]);
  });

  it("can be changed while the stream's leader is killed", async () => {
    const nats = await startCluster();
    const connection = { servers: nats.servers.map(({ url }) => url), reconnectTimeWait: 50 };
    const app = await startTimers(nats, { num_replicas: 3 }, { connection, controllers: [], publishTimeout: '60s' });
    const leader = (await nats.jsm.streams.info('JOBS')).cluster!.leader;
    const names = await Promise.all(nats.servers.map(async (server) => (await server.connect()).nc.info!.server_name));
    let killed: Promise<unknown> | undefined;

    const lastIds = await Promise.all(
      range(20).map(async (n) => {
        for (const round of range(5)) {
          await app.publisher.publish(`jobs.${n}`, round, later);
          if (round === 2) killed ??= nats.servers[names.indexOf(leader!)]!.stop('SIGKILL');
          await app.publisher.cancel(`jobs.${n}`, 't');
        }
        return n % 2 ? [] : (await app.publisher.publish(`jobs.${n}`, 'last', later)).id;
      }),
    );

    await killed;
    const left = await until(() => waiting(app).catch(() => undefined));
    expect(left.map(({ id }) => id).sort()).toEqual(lastIds.flat().sort());
  }, 90_000);

  describeOnPostgres('in the outbox', () => {
    it('is neither repeated nor revived when the relay is killed before it marks its rows', async () => {
      const { nats, db } = await startBoth();
      const app = await startTimers(nats);
      const proxy = await startProxy(nats.server);
      // This row gets no answer, so the next relay has rows that were sent and one that was not.
      proxy.drops = ({ body }) => body.includes('jobs.stuck') && body.includes('Njs-Timer');
      const changes = [
        { subject: 'jobs.fired', n: 1, delay: 0 },
        ...['cancelled', 'replaced', 'stuck'].map((name) => ({ subject: `jobs.${name}`, n: 0, delay: HOUR })),
      ];
      const relay = spawnTimerWorker({ url: proxy.url, changes, db: { schema: db.schema, config: db.config } });
      await until(async () => (await waiting(app)).filter(({ subject }) => subject !== 'jobs.fired').length === 2);

      relay.signal('SIGKILL');
      await relay.exited;
      expect(await db.count('njs_outbox where sent_at is null')).toBe(4);
      await until(() => app.runs.length === 1);
      expect(await app.publisher.cancel('jobs.cancelled', 't')).toBe(true);
      const { id } = await app.publisher.publish('jobs.replaced', 2, later);
      await startSqlApp(nats, db, { streams: [JOBS] });

      await allSent(db);
      expect(await waiting(app)).toMatchObject([{ id }, { subject: 'jobs.stuck' }]);
      expect(app.payloads()).toEqual([1]);
    });
  });

  it('is counted, found and cancelled with a few requests among 100,000', async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    const metrics = startMetrics();
    // A process with handlers also reads a few timers every two seconds, to find stuck ones.
    const { admin, publisher } = await startTimers(proxy, { max_msg_size: 2000 }, { consume: false });
    // They are stored without acks, which takes a fraction of the time.
    for (const n of range(100_000)) {
      const [subject, headers] = [`jobs.${n}`, headersFrom([])];
      addTiming(headers, { subject, id: String(n) }, later, Date.now());
      nats.nc.publish(timerSubject('JOBS', subject, 't'), '', { headers });
      if (n % 5000 === 4999) await until(async () => (await nats.jsm.streams.info('JOBS')).state.last_seq > n);
    }
    const reads = () => proxy.sent.filter(({ subject }) => subject === '$JS.API.STREAM.MSG.GET.JOBS').length;
    const counts = () =>
      proxy.sent.filter(({ body }) => body.includes('"subjects_filter":"_NJS1.delayed.JOBS.*"')).length;

    for (const _ of range(3)) await metrics.reaches('nest_jetstream.timers.waiting', {}, 100_000);
    expect((await admin.status()).timers).toMatchObject({ waiting: 100_000 });
    expect((await admin.listTimers({ subject: 'jobs.99999', timer: 't' })).timers).toHaveLength(1);
    expect((await admin.listTimers({ limit: 5 })).timers).toHaveLength(5);
    expect(await publisher.cancel('jobs.77777', 't')).toBe(true);

    expect(counts()).toBe(2);
    expect(reads()).toBeLessThan(30);
    expect(await admin.listTimers({ timer: 'absent' })).toEqual({ timers: [], next: 'JOBS:10000' });
  }, 120_000);

  it('of 1 MB can be cancelled among 100 at once without the server dropping the connection', async () => {
    const proxy = await startTcpProxy((await startNats()).server);
    const app = await startTimers({ url: `nats://127.0.0.1:${proxy.port}` });
    const data = Buffer.alloc(1024 * 1024 - 400);
    await app.publisher.publishMany(range(100).map((n) => ({ subject: `jobs.${n}`, data, ...later })));

    const answers = await Promise.all(range(100).map((n) => app.publisher.cancel(`jobs.${n}`, 't')));

    expect([answers, proxy.accepted, app.errors]).toEqual([range(100).map(() => true), 1, []]);
  });
});
