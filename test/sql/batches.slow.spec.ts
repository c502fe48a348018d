import { JetStreamHealthIndicator } from 'nest-jetstream';
import { JetStreamSqlModule, pgDatabase } from 'nest-jetstream/sql';
import { allSettled, deadLetters, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { type CommitCut, startPgProxy } from '../support/pg-proxy';
import { describeOnPostgres } from '../support/postgres';
import { seededRandom } from '../support/random';
import { itWith } from '../support/server-features';
import { gate, range, sorted, until } from '../support/wait';
import { spawnScript } from '../support/worker';
import type { FaultPoint, SqlJob, SqlWorkerConfig } from '../workers/sql-worker';
import { addEffects, addInboxRows, batchHandler, BY_NUMBER, committed, full, startBatches } from './batch-support';
import { type Library, onPglite, onPostgres } from './libraries';
import { addEffect, allSent, payloads, startBoth, startSqlApp, STREAMS, txHandler } from './support';

const DEADLOCK = `do $$ begin raise exception using errcode = '40P01'; end $$`;

function worksOn(open: () => Promise<Library>) {
  it('commits each message once, through a duplicate, a deadlock, a throw, a caught SQL error and a `fail`', async () => {
    const [library, nats] = [await open(), await startNats()];
    const { database, schema } = library;
    let calls = 0;
    const controller = batchHandler({ ...full(8), ...BY_NUMBER }, async ({ items, tx, batch, outbox }) => {
      for (const [index, n] of items.entries()) {
        if (n === 1) batch.fail(index, new Error('declined'));
        else await library.add(tx, n);
      }
      await Promise.all(items.filter((n) => n !== 1).map((n) => outbox.publish(tx, 'out.done', n, { key: n % 2 })));
      if (calls++ === 0) await library.raw(tx, DEADLOCK);
      if (items.includes(4)) throw new Error('down');
      if (items.includes(6)) await library.raw(tx, 'select 1 / 0').catch(() => {});
    });
    const imports = [JetStreamSqlModule.forRoot({ database, schema })];
    const app = await startApp(nats, { streams: STREAMS, imports, controllers: [controller] });

    await publishAll(nats, 'jobs.run', [0, 1, 2, 3, 4, 5, 6, 0]);
    const letters = await deadLetters(app, 3);
    await allSettled(nats);
    await until(
      async () => (await library.query(`select from ${schema}.njs_outbox where sent_at is null`)).length === 0,
    );

    expect(sorted((await library.query('select n from effects')).map(({ n }) => n))).toEqual([0, 2, 3, 5]);
    expect(sorted(await payloads(nats))).toEqual([0, 2, 3, 5]);
    expect(await library.query(`select message_id from ${schema}.njs_inbox`)).toHaveLength(4);
    expect([sorted(letters.map(({ sequence }) => sequence)), app.errors]).toEqual([[2, 5, 7], []]);
  });
}

describeOnPostgres.each(Object.keys(onPostgres))('a transactional batch on %s', (name) => worksOn(onPostgres[name]!));
describe.each(Object.keys(onPglite))('a transactional batch on %s', (name) => worksOn(onPglite[name]!));

describeOnPostgres('a transactional batch whose connection is cut at the commit', () => {
  it.each<[CommitCut, number]>([
    [{ loses: 'answer' }, 1],
    [{ loses: 'answer', goesDown: true }, 1],
    [{ loses: 'request' }, 2],
    [{ loses: 'request', goesDown: true }, 2],
  ])('commits once and uses no attempt, with %j', async (cut, runs) => {
    let proxy!: Awaited<ReturnType<typeof startPgProxy>>;
    const app = await startBatches({ batch: { size: 4, wait: 500 } }, range(4), addEffects, async (db) => {
      proxy = await startPgProxy(db.url, cut);
      return { sql: { database: pgDatabase(db.pool({ connectionString: proxy.url })) } };
    });

    await until(() => proxy.hasCut);
    if (cut.goesDown) await until(() => app.errors.some(({ message }) => message.includes('is not known')));
    proxy.isDown = false;
    await allSettled(app.nats);

    expect([await committed(app.db), await app.admin.listDeadLetters()]).toEqual([range(4), []]);
    expect(app.calls.flat()).toHaveLength(4 * runs);
  });

  it('still fails the message that it had passed to `fail`', async () => {
    const app = await startBatches(
      full(3),
      range(3),
      ({ tx, batch }) => (batch.fail(2, new Error('declined')), addEffects({ tx, items: [0, 1] })),
      async (db) => {
        const { url } = await startPgProxy(db.url, { loses: 'answer' });
        return { sql: { database: pgDatabase(db.pool({ connectionString: url })) } };
      },
    );

    await allSettled(app.nats);

    expect([app.calls.length, await committed(app.db)]).toEqual([1, [0, 1]]);
    expect(await app.admin.listDeadLetters()).toMatchObject([{ sequence: 3, error: { message: 'declined' } }]);
  });
});

describeOnPostgres('a transactional batch whose worker is killed', () => {
  async function start(jobs: SqlJob[]) {
    const { nats, db } = await startBoth();
    await nats.jsm.streams.add({ name: 'OUT', subjects: ['out.>'] });
    await publishAll(nats, 'jobs.run', jobs);
    const spawn = (diesAt?: FaultPoint) =>
      spawnScript('sql-worker', {
        url: nats.url,
        db,
        handler: { transactional: true, batch: { size: jobs.length, wait: 300 }, ackWait: 500, retry: { attempts: 1 } },
        fault: diesAt && { at: diesAt, signal: 'SIGKILL' },
      } satisfies SqlWorkerConfig);
    const done = async () => {
      await allSettled(nats);
      await allSent(db);
      return [await committed(db), sorted((await payloads(nats)).map(({ n }) => n))];
    };
    return { nats, db, spawn, done };
  }

  it.each<[FaultPoint, number]>([
    ['in the handler', 0],
    ['before the commit', 0],
    ['after the commit', 10],
  ])('%s has each effect once', async (point, left) => {
    const { db, spawn, done } = await start(range(10).map((n) => ({ n })));
    expect(await spawn(point).exited).toMatchObject({ signal: 'SIGKILL' });
    expect(await Promise.all(['effects', 'njs_inbox', 'njs_outbox'].map(db.count))).toEqual([left, left, left]);

    const next = spawn();

    expect(await done()).toEqual([range(10), range(10)]);
    expect(next.seen('start')).toHaveLength(10 - left);
  });

  it('by one of its messages, every time, makes a dead letter of only that one', async () => {
    const { nats, spawn, done } = await start(range(4).map((n) => ({ n, killsWorker: n === 1 })));
    const { admin } = await startApp(nats, { streams: [] });
    let worker = spawn();
    await worker.until('start');

    await until(async () => {
      if (worker.hasExited) worker = spawn();
      return (await nats.jsm.consumers.info('JOBS', 'shop')).num_ack_pending === 0;
    }, 50_000);

    expect(await done()).toEqual([
      [0, 2, 3],
      [0, 2, 3],
    ]);
    expect(await admin.listDeadLetters()).toMatchObject([{ sequence: 2, reason: 'crashed' }]);
  });
});

describeOnPostgres('transactional batches', () => {
  it('go on without the messages that a frozen transaction holds, which use no attempt', async () => {
    const app = await startBatches({ batch: { size: 20, wait: 300 }, ...BY_NUMBER }, []);
    const frozen = await app.db.begin();
    const held = [3, 4, 17];
    await addInboxRows(frozen, held);

    await publishAll(app.nats, 'jobs.run', range(20));
    await until(async () => (await app.db.count('effects')) === 17);
    expect(app.calls.flat().filter((n) => held.includes(n))).toEqual([]);
    expect(app.errors[0]).toMatchObject({ error: { isWait: true }, sequence: 4 });
    await frozen.query('rollback');
    await allSettled(app.nats);

    expect([await committed(app.db), await app.admin.listDeadLetters()]).toEqual([range(20), []]);
  });

  it('use no attempt while the database is down, and the health check says so', async () => {
    let isDown = false;
    const app = await startBatches({ batch: { size: 10, wait: 20 } }, [], addEffects, (db) => {
      const real = pgDatabase(db.pool());
      const transaction: typeof real.transaction = (work) =>
        isDown ? Promise.reject(new Error('no route')) : real.transaction(work);
      return { sql: { database: { ...real, transaction } } };
    });
    isDown = true;

    await publishAll(app.nats, 'jobs.run', range(100));
    const health = app.app.get(JetStreamHealthIndicator);
    await until(async () => (await health.check('js', { stallAfter: '1s' })).js.problems.join().includes('no route'));
    isDown = false;
    await allSettled(app.nats);

    expect([await committed(app.db), await app.admin.listDeadLetters()]).toEqual([range(100), []]);
  });

  it.each(['read committed', 'serializable'])(
    'commit each key once beside other workers, with duplicates and random failures, in %s',
    async (level) => {
      const { nats, db } = await startBoth();
      const random = seededRandom();
      const options = { ...BY_NUMBER, durable: 'run', retry: { attempts: 50, backoff: [5] } };
      const batched = batchHandler({ ...options, batch: { size: 20, wait: 10 } }, async ({ items, tx, batch }) => {
        const failed = items.filter(() => random(20) === 0);
        for (const n of failed) batch.fail(items.indexOf(n), new Error('declined'));
        await addEffects({ tx, items: items.filter((n) => !failed.includes(n)) });
        if (random(5) === 0) throw new Error('down');
      });
      const single = txHandler('jobs.run', options, ({ tx, payload }) => addEffect(tx, payload));
      const isolation = `${db.config.options} -c default_transaction_isolation=${level.replace(' ', '\\ ')}`;
      const apps = [];
      for (const controller of [batched, batched, single]) {
        const sql = { database: pgDatabase(db.pool({ options: isolation })) };
        apps.push(await startSqlApp(nats, db, { controllers: [controller], sql }));
      }
      // Duplicates are close together and in no order, so that batches which run at the same time overlap.
      const keys = range(1500).map((n) => Math.floor(n / 3) + random(30));

      await publishAll(nats, 'jobs.run', keys);
      await allSettled(nats);

      expect(await committed(db)).toEqual(sorted([...new Set(keys)]));
      expect(await apps[0]!.admin.listDeadLetters()).toEqual([]);
    },
  );
});

describeOnPostgres('transactional batches that deadlock', () => {
  it('take turns from then on, also between workers, and the log says why', async () => {
    const { nats, db } = await startBoth();
    const random = seededRandom();
    let deadlocks = 0;
    const controller = batchHandler({ batch: { size: 20, wait: 20 }, concurrency: 2 }, async (run) => {
      try {
        for (const n of run.items) await run.outbox.publish(run.tx, 'out.done', n, { key: random(10) });
      } catch (error) {
        deadlocks++;
        throw error;
      }
      await addEffects(run);
    });
    const start = () => startSqlApp(nats, db, { controllers: [controller] });
    const apps = [await start(), await start()];

    await publishAll(nats, 'jobs.run', range(1000));
    await until(async () => deadlocks > 20 || (await db.count('effects')) === 1000, 50_000);
    expect(deadlocks).toBeLessThanOrEqual(20);
    await allSent(db);

    expect([await committed(db), sorted(await payloads(nats))]).toEqual([range(1000), range(1000)]);
    expect(apps.flatMap(({ logs }) => logs).join()).toContain('met a deadlock, so its batches take turns');
  });

  it('do not wait forever for a frozen one, and leave the lock timeout as it was', async () => {
    const frozen = gate();
    const timeouts: string[] = [];
    const app = await startBatches(full(2), range(2), async (run) => {
      const call = timeouts.push((await run.tx.query('show lock_timeout')).rows[0].lock_timeout);
      if (call === 1) await run.tx.query(DEADLOCK);
      if (call === 2) await frozen.opened;
      await addEffects(run);
    });
    await until(() => timeouts.length === 2);

    await publishAll(app.nats, 'jobs.run', [2, 3]);
    await until(() => app.db.count("pg_stat_activity where wait_event = 'advisory'"));
    await until(async () => (await app.db.count('effects')) === 2, 20_000);
    frozen.open();
    await allSettled(app.nats);

    expect([await committed(app.db), timeouts, app.errors]).toEqual([range(4), ['0', '0', '0'], []]);
  });
});

describeOnPostgres('a transactional batch after a reset', () => {
  itWith('consumerReset')('runs again only with `reprocess`, even if it began to fill before that', async () => {
    const app = await startBatches({ ...full(2), ...BY_NUMBER }, [0, 1]);
    await allSettled(app.nats);
    await app.admin.reset('run', { sequence: 1 });
    await allSettled(app.nats);
    expect(app.calls).toEqual([[0, 1]]);
    await publishAll(app.nats, 'jobs.run', [0]);
    await until(async () => (await app.nats.jsm.consumers.info('JOBS', 'run')).num_ack_pending === 1);

    await app.admin.reset('run', { sequence: 3, reprocess: true });
    await publishAll(app.nats, 'jobs.run', [1]);
    await allSettled(app.nats);

    expect(await committed(app.db)).toEqual([0, 0, 1, 1]);
  });
});
