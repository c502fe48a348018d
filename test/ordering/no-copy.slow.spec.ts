import { allSettled, startApp } from '../support/app';
import { untilOnDisk } from '../support/consumer-files';
import { startCluster } from '../support/nats-server';
import { itWith } from '../support/server-features';
import { range, until } from '../support/wait';
import { finished, noCopy, startOrderedWorker, startOrdering, timeline, violations } from './support';

const handler = { ordered: { key: 'key', copy: false }, ackWait: '2s', retry: { backoff: [20] } };
const round = (n: number) =>
  range(100).map((key) => ({ key: `k${key}`, n, millis: 5, failures: (key * 7 + n * 13) % 23 === 0 ? 1 : 0 }));

describe('worker processes of an ordered handler without a copy', () => {
  it('run one at a time and in order, through a kill, a shutdown and a restart of the server', async () => {
    const { nats, send } = await startOrdering();
    const workers = await Promise.all(range(3).map(() => startOrderedWorker({ url: nats.url, handler })));
    const busy = () => workers.filter((worker) => worker.seen('start').length > 0);
    const next = (others: unknown[]) =>
      until(() => workers.find((worker) => !others.includes(worker) && worker.seen('end').length >= 200));
    for (const n of range(40)) await send(round(n));

    const first = await next([]);
    expect(busy()).toEqual([first]);
    first.signal('SIGKILL');
    const second = await next([first]);
    second.signal('SIGTERM');
    await until(() => finished(workers) === 4000, 50_000);
    await allSettled(nats);
    await untilOnDisk(nats, 'JOBS');
    await nats.server.stop();
    await nats.server.start();
    await until(() => send(round(40)).catch(() => false));
    await until(() => finished(workers) === 4100, 40_000);

    expect(violations(timeline(workers), [first.pid])).toEqual([]);
  }, 120_000);

  it('take over from a frozen one, which then starts nothing', async () => {
    const { nats, send } = await startOrdering();
    const frozen = await startOrderedWorker({ url: nats.url, handler, stalls: true });
    await send(range(3).map((n) => ({ key: 'a', n })));
    await frozen.until('start');
    const standby = await startOrderedWorker({ url: nats.url, handler });

    frozen.signal('SIGSTOP');
    await standby.until('end', 3);
    frozen.signal('SIGCONT');
    frozen.signal('SIGUSR2');
    await frozen.until('end');
    await send([{ key: 'a', n: 3 }]);
    await standby.until('end', 4);

    expect(frozen.seen('start').map(({ n }) => n)).toEqual([0]);
    expect(standby.seen('start').map(({ n }) => n)).toEqual(range(4));
    expect(standby.seen('start')[0]!.token).toBeGreaterThan(frozen.seen('start')[0]!.token);
  });

  itWith('consumerReset')('can be reset while the owner is dead', async () => {
    const { nats, app, send } = await startOrdering();
    const dead = await startOrderedWorker({ url: nats.url, handler });
    await send(range(3).map((n) => ({ key: 'a', n })));
    await allSettled(nats);
    dead.signal('SIGKILL');
    await dead.exited;

    await app.admin.reset('run', { sequence: 1 });
    const next = await startOrderedWorker({ url: nats.url, handler });

    await next.until('end', 3);
    expect(next.seen('start').map(({ n }) => n)).toEqual(range(3));
  });
});

describe('an ordered handler without a copy, on a replicated stream', () => {
  it('keeps order while its leaders change under load', async () => {
    const nats = await startCluster();
    const runs: Record<string, number[]> = { a: [], b: [], c: [] };
    const app = await startApp(nats, {
      streams: [{ name: 'JOBS', subjects: ['jobs.>'], num_replicas: 3 }],
      controllers: [noCopy({ ackWait: '5s' }, (n, ctx) => runs[ctx.key!]!.push(n))],
    });

    for (const n of range(90)) {
      await app.publisher.publishMany(Object.keys(runs).map((key) => ({ subject: `jobs.${key}.run`, data: n })));
      if (n % 30 !== 15) continue;
      await until(() => runs.a!.length > n - 10);
      const leader = n === 45 ? 'STREAM.LEADER.STEPDOWN.JOBS' : 'CONSUMER.LEADER.STEPDOWN.JOBS.run';
      nats.nc.publish(`$JS.API.${leader}`, '', { reply: 'ignored' });
    }
    await until(() => Object.values(runs).every((list) => list.length >= 90), 60_000);

    expect(runs).toEqual({ a: range(90), b: range(90), c: range(90) });
  }, 120_000);
});
