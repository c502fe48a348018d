import { JetStreamHealthIndicator, type JetStreamHandlerOptions } from 'nest-jetstream';
import { pgDatabase } from 'nest-jetstream/sql';
import { addEffect, MODES, startBoth, startSqlApp, txHandler } from '../sql/support';
import { type App, allSettled, deadLetters, handler, publishAll, startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { cliFor } from '../support/cli';
import { startNats } from '../support/nats-server';
import { describeOnPostgres, describeWithOwnPostgres, startOwnPostgres } from '../support/postgres';
import { startProxy } from '../support/proxy';
import { serverHas } from '../support/server-features';
import { gate, range, until } from '../support/wait';

const stallAfter = 1000;
const KINDS = [
  ['plain', {}],
  ['ordered', { ordered: { key: 'id', partitions: 2 } }],
] as const;

/** What the worker's health, its status, and the status in a process that runs no handler say of stalls. */
async function observe(nats: { url: string }, worker: Pick<App, 'app' | 'admin'>, patience = stallAfter) {
  const outside = await startApp(nats, { streams: [] });
  const options = { stallAfter: patience };
  const ofStatus = async ({ admin }: Pick<App, 'admin'>) => {
    const { consumers, problems } = await admin.status(options);
    return [...problems, ...consumers.flatMap((each) => each.problems)];
  };
  const read = async () => {
    const health = await worker.app.get(JetStreamHealthIndicator).check('it', options);
    const views = [health.it.problems, await ofStatus(worker), await ofStatus(outside)];
    return views.map((problems) => problems.filter((problem) => problem.includes('stalled')).join());
  };
  return {
    allSay: (pattern: RegExp) => until(async () => (await read()).every((view) => pattern.test(view)), 30_000),
    allClear: () => until(async () => (await read()).join('') === '', 30_000),
    /** Looks all the time, for well over `stallAfter` and the interval of the workers' notes. */
    async noneSays() {
      const end = performance.now() + 7000;
      await until(async () => {
        expect(await read()).toEqual(['', '', '']);
        return performance.now() > end;
      });
    },
  };
}

describe.each(KINDS)('a %s handler', (_, kind) => {
  const start = (nats: { url: string }, options: JetStreamHandlerOptions, run: (job: any) => unknown = () => {}) =>
    startApp(nats, {
      controllers: [handler('jobs.{id}', { durable: 'run', ...kind, ...options }, run)],
      shutdownTimeout: 200,
    });

  it('is stalled while its messages are only handed back', async () => {
    const nats = await startNats();
    let isRefusing = true;
    const refusing = {
      intercept: async (_: unknown, next: any) => (isRefusing ? { kind: 'retry', delay: 50 } : next()),
    };
    const { allSay, allClear } = await observe(nats, await start(nats, { interceptors: [refusing] }));

    await publishAll(nats, 'jobs.a', range(3));

    await allSay(/^Consumer run is stalled: .*none of it was settled for [15]s/);
    isRefusing = false;
    await allClear();
  });

  it('is stalled, with the last error, while it runs messages whose acks do not arrive', async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    const { allSay, allClear } = await observe(nats, await start(proxy, { ackWait: '3s' }));
    proxy.drops = ({ subject, body }) => subject.startsWith('$JS.ACK.') && body === '+ACK';
    let id = 0;
    const traffic = setInterval(() => nats.nc.publish(`jobs.${id++}`), 100);
    onCleanup(() => clearInterval(traffic));

    await allSay(/is stalled: .* The last error: \d+ ack\(s\) not confirmed/);
    proxy.drops = () => false;
    await allClear();
  });

  it('is stalled, with the last error, while its idempotency store fails', async () => {
    const nats = await startNats();
    const store = { claim: () => Promise.reject(new Error('Redis is down')) };
    const { allSay } = await observe(nats, await start(nats, { idempotency: { store } }));

    await publishAll(nats, 'jobs.a', [1]);

    await allSay(/is stalled: .* The last error: Redis is down/);
    const { code, stdout } = await cliFor(nats).run('status --stall-after 1s');
    expect(stdout).toMatch(/OLDEST WAITING MESSAGE +AGE\nrun .* \d+s$[^]*^- run: .*stalled.*Redis is down/m);
    expect(code).toBe(7);
  });

  it('is stalled when no worker runs, and has the time of its oldest message', async () => {
    const nats = await startNats();
    await (await start(nats, {})).app.close();
    const { admin } = await startApp(nats);
    expect((await admin.status({ stallAfter })).consumers).toMatchObject([{ oldestAt: null, problems: [] }]);

    await publishAll(nats, 'jobs.a', range(3));

    const status = await until(async () => (await admin.status({ stallAfter })).consumers.find((it) => it.problems[0]));
    expect(status.problems).toEqual([expect.stringMatching(/is stalled: .*no worker asks for them/)]);
    const stored = (await nats.jsm.streams.getMessage('JOBS', { seq: 1 }))!.time;
    expect(Math.abs(+status.oldestAt! - +stored)).toBeLessThan(stallAfter);
  });

  it('is not stalled by a long job, with duplicates of it and other messages waiting', async () => {
    const nats = await startNats();
    const [started, release] = [gate(), gate()];
    const options = { concurrency: 2, prefetch: 0, idempotency: { key: String } };
    const worker = await start(nats, options, () => (started.open(), release.opened));
    const { noneSays } = await observe(nats, worker, 3000);
    onCleanup(release.open);
    await publishAll(nats, 'jobs.a', ['same']);
    await started.opened;

    await publishAll(nats, 'jobs.b', ['same', 'same']);

    await noneSays();
  });

  it('is not stalled by a backoff that outlasts the ack wait', async () => {
    const nats = await startNats();
    const options = { ackWait: '3s', retry: { backoff: ['50s'] } };
    const { noneSays } = await observe(nats, await start(nats, options, () => Promise.reject(new Error('no'))));

    await publishAll(nats, 'jobs.a', [1]);

    await noneSays();
  });

  it('is not stalled by backoffs, long or short, also after a restart', async () => {
    const nats = await startNats();
    const failed = new Set<string>();
    const options = { retry: { attempts: Infinity, backoff: (_: number, error: Error) => error.message } };
    const run = (delay: string) => (failed.add(delay), Promise.reject(new Error(delay)));
    const first = await start(nats, options, run);
    await publishAll(nats, 'jobs.a', ['1h']);
    await publishAll(nats, 'jobs.b', ['300ms']);
    await until(() => failed.size === 2);
    await first.app.close();

    await (await observe(nats, await start(nats, options, run))).noneSays();
  });
});

it('is not stalled behind long jobs in all slots, by a rate limit or by a pause', async () => {
  const nats = await startNats();
  const release = gate();
  const controllers = [
    handler('jobs.long', { concurrency: 1, prefetch: 0 }, () => release.opened),
    handler('jobs.limited', { rateLimit: { max: 1, per: '1h' } }, () => {}),
    handler('jobs.paused', { durable: 'paused' }, () => {}),
  ];
  const worker = await startApp(nats, { controllers });
  onCleanup(release.open);
  if (serverHas('consumerPause')) await worker.admin.pause('paused');
  const { noneSays } = await observe(nats, worker, 3000);

  for (const name of ['long', 'limited', 'paused']) await publishAll(nats, `jobs.${name}`, range(5));

  await noneSays();
});

it('is stalled for other processes too when the server takes no notes', async () => {
  const nats = await startNats();
  const proxy = await startProxy(nats.server);
  const controllers = [handler('jobs.a', { durable: 'run', idempotency: true }, () => {})];
  const { allSay } = await observe(nats, await startApp(proxy, { controllers, shutdownTimeout: 200 }));
  await nats.jsm.streams.update('KV_njs1-idempotency-shop', { max_bytes: 1 });
  await nats.jsm.streams.update('KV_njs1-control-shop', { max_msg_size: 1 });

  await publishAll(nats, 'jobs.a', range(3));

  await allSay(/^Consumer run is stalled/);
});

it('is stalled for other processes too when the server takes no heartbeats of an ordered handler', async () => {
  const nats = await startNats();
  const options = { durable: 'run', ackWait: '3s', ordered: { key: 'id', partitions: 1 } };
  const controllers = [
    handler('jobs.{id}', { ...options, retry: { backoff: ['1s'] } }, () => Promise.reject(new Error('no'))),
  ];
  const worker = await startApp(nats, { controllers, shutdownTimeout: 200 });
  const { allSay } = await observe(nats, worker);
  await publishAll(nats, 'jobs.a', range(3));
  await until(async () => (await worker.admin.status()).consumers[0]!.unsettled === 3);

  for (const name of ['order', 'control']) await nats.jsm.streams.update(`KV_njs1-${name}-shop`, { max_msg_size: 1 });

  await allSay(/^Consumer run is stalled/);
});

it('is stalled between the deliveries of one message whose acks are denied', async () => {
  // Only for the second message, as start-up checks the permission.
  const deny = '["$JS.ACK.JOBS.run.*.2.>", "$JS.ACK.*.*.JOBS.run.*.2.>"]';
  const nats = await startNats(`
    authorization { users: [{ user: app, password: app, permissions: { publish: { deny: ${deny} } } }] }
    no_auth_user: app`);
  const controllers = [handler('jobs.a', { durable: 'run', ackWait: '2m' }, () => {})];
  const { allSay } = await observe(nats, await startApp(nats, { controllers, shutdownTimeout: 200 }), 12_000);
  await publishAll(nats, 'jobs.a', [1]);
  await allSettled(nats);

  await publishAll(nats, 'jobs.a', [2]);

  await allSay(/is stalled: .* The last error: 1 ack\(s\) not confirmed/);
});

it('is stalled when a retry is due and its worker cannot pull', async () => {
  const nats = await startNats();
  const proxy = await startProxy(nats.server);
  const controllers = [handler('jobs.a', { durable: 'run', ackWait: '1s' }, () => {})];
  await (await startApp(nats, { controllers })).app.close();
  await publishAll(nats, 'jobs.a', [1]);
  (await (await nats.js.consumers.get('JOBS', 'run')).next())!.nak();
  proxy.drops = ({ subject, body }) => subject.includes('MSG.NEXT') && body.includes('idle_heartbeat');

  const { allSay, allClear } = await observe(nats, await startApp(proxy, { controllers }));

  await allSay(/is stalled: 1 message\(s\) wait/);
  proxy.drops = () => false;
  await allClear();
});

it('is stalled when redriven letters are not delivered, whatever else runs', async () => {
  const nats = await startNats();
  const proxy = await startProxy(nats.server);
  const options = { durable: 'run', retry: { attempts: 1 } };
  const release = gate();
  const controllers = [handler('jobs.a', options, (n) => (n === 1 ? Promise.reject(new Error('no')) : release.opened))];
  const worker = await startApp(proxy, { controllers, shutdownTimeout: 200 });
  const { allSay } = await observe(nats, worker);
  await publishAll(nats, 'jobs.a', [1]);
  await deadLetters(worker, 1);
  onCleanup(release.open);
  await publishAll(nats, 'jobs.a', [2]);
  proxy.drops = ({ subject }) => subject.includes('MSG.NEXT.njs1-redrive');

  await worker.admin.redrive({ consumer: 'run' });

  await allSay(/is stalled: 1 redriven dead letter\(s\) wait/);
});

it('writes no notes while messages are settled', async () => {
  const nats = await startNats();
  const proxy = await startProxy(nats.server);
  const { publisher } = await startApp(proxy, { controllers: [handler('jobs.a', {}, () => {})] });
  const end = performance.now() + 5000;

  await until(async () => (await publisher.publish('jobs.a')) && performance.now() > end);

  await allSettled(nats);
  expect(proxy.sent.filter(({ subject }) => subject.includes('.progress.'))).toEqual([]);
});

describeWithOwnPostgres('with a database that has become read-only', () => {
  it.each(MODES)('a transactional handler (%s) is stalled until it can write', async (transactional) => {
    const [nats, db] = [await startNats(), await startOwnPostgres()];
    const controllers = [
      txHandler('jobs.a', { durable: 'run', transactional }, ({ tx, payload }) => addEffect(tx, payload)),
    ];
    const { allSay, allClear } = await observe(nats, await startSqlApp(nats, db, { controllers }));
    const setReadOnly = async (value: string) => {
      await db.query(`alter system set default_transaction_read_only = ${value}`);
      await db.query('select pg_reload_conf()');
      await until(
        async () => (await db.query('show default_transaction_read_only'))[0].default_transaction_read_only === value,
      );
    };
    await setReadOnly('on');

    await publishAll(nats, 'jobs.a', range(20));

    await allSay(/Consumer run is stalled: .* The last error: .*read-only/);
    await setReadOnly('off');
    await until(async () => (await db.count('effects')) === 20);
    await allClear();
  });
});

describeOnPostgres('a staged handler', () => {
  const controllers = () => [txHandler('jobs.a', { durable: 'run', transactional: 'staged', ackWait: '2s' }, () => {})];

  it('is not stalled by an ack that had to be sent again', async () => {
    const { nats, db } = await startBoth();
    const proxy = await startProxy(nats.server);
    const worker = await startSqlApp(proxy, db, { controllers: controllers() });
    const { noneSays } = await observe(nats, worker, 4000);
    proxy.drops = ({ subject, body }) => subject.startsWith('$JS.ACK.') && body === '+ACK';
    const traffic = setInterval(() => nats.nc.publish('jobs.a'), 20);
    onCleanup(() => clearInterval(traffic));
    await until(() => worker.errors.some(({ source }) => source === 'ack'));

    proxy.drops = () => false;

    await noneSays();
  });

  it('is well in one worker while another cannot reach the table', async () => {
    const { nats, db } = await startBoth();
    const real = pgDatabase(db.pool());
    let isBroken = false;
    const orFail =
      (call: any) =>
      (...args: unknown[]) =>
        isBroken ? Promise.reject(new Error('no route')) : call(...args);
    const database = {
      ...real,
      query: orFail(real.query.bind(real)),
      transaction: orFail(real.transaction.bind(real)),
    };
    const well = await startSqlApp(nats, db, { controllers: controllers() });
    const broken = await startSqlApp(nats, db, { controllers: controllers(), sql: { database, pollInterval: 100 } });
    const outside = await startApp(nats, { streams: [] });

    isBroken = true;

    await until(async () => (await outside.admin.status({ stallAfter })).consumers[0]!.problems.length > 0, 30_000);
    const healthOf = async ({ app }: Pick<App, 'app'>) =>
      (await app.get(JetStreamHealthIndicator).check('it', { stallAfter })).it;
    expect((await healthOf(well)).problems).toEqual([]);
    expect((await healthOf(broken)).problems).toContainEqual(expect.stringMatching(/run is stalled: .*no route/));
    isBroken = false;
  });
});

describeOnPostgres('a stalled outbox relay', () => {
  it('shows in health, in the status and in a process with no database', async () => {
    const { nats, db } = await startBoth();
    const real = pgDatabase(db.pool());
    let isBroken = false;
    const transaction: typeof real.transaction = (work) =>
      isBroken ? Promise.reject(new Error('disk full')) : real.transaction(work);
    const controllers = [handler('jobs.a', {}, () => {})];
    const app = await startSqlApp(nats, db, {
      controllers,
      sql: { database: { ...real, transaction }, pollInterval: 50 },
    });
    const { allSay, allClear } = await observe(nats, app);
    isBroken = true;

    await real.transaction((tx) => app.outbox.publish(tx as object, 'out.a', 1));

    await allSay(/^The outbox relay is stalled: .*disk full/);
    isBroken = false;
    await allClear();
  });
});
