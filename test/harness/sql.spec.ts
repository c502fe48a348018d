import { PGlite } from '@electric-sql/pglite';
import { jest } from '@jest/globals';
import { Injectable, type Type } from '@nestjs/common';
import { JetStreamAdmin } from 'nest-jetstream';
import { JetStreamSqlModule, type JetStreamSqlOptions, Outbox, pgDatabase, pgliteDatabase } from 'nest-jetstream/sql';
import { addEffects, batchHandler } from '../sql/batch-support';
import { addEffect, MODES, txHandler } from '../sql/support';
import { describeOnPostgres, startDatabase } from '../support/postgres';
import { gate } from '../support/wait';
import { startHarness } from './start';

const pglite = new PGlite();
beforeEach(() => pglite.exec('drop schema if exists nest_jetstream cascade; create table effects (id serial, n int)'));
afterEach(async () => {
  jest.useRealTimers();
  await pglite.exec('drop table effects');
});
afterAll(() => pglite.close());

const effects = async () =>
  (await pglite.query<{ n: number }>('select n from effects order by id')).rows.map(({ n }) => n);

function start(controllers: Type[], sql: Partial<JetStreamSqlOptions> = {}) {
  const imports = [JetStreamSqlModule.forRoot({ database: pgliteDatabase(pglite), ...sql })];
  return startHarness({ imports, controllers }, { stallTimeout: '10s' });
}

describe.each(MODES)('transactional: %s in the harness', (transactional) => {
  const step = (n: number) =>
    txHandler(`step.${n}`, { transactional }, async ({ tx, outbox }) => {
      await addEffect(tx, n);
      await outbox.publish(tx, `step.${n + 1}`, n);
    });

  it.each(['real', 'fake'])('waits for a cascade through the outbox, with %s timers', async (timers) => {
    if (timers === 'fake') jest.useFakeTimers();
    const harness = await start([step(1), step(2), step(3)]);

    expect(await harness.publish('step.1')).toMatchObject([{ status: 'acked' }]);

    expect(await effects()).toEqual([1, 2, 3]);
    expect(harness.published('step.4')).toMatchObject([{ data: 3 }]);
  });

  it('retries by the clock of the test, up to a dead letter', async () => {
    const options = { transactional, retry: { attempts: 3, backoff: ['1h'] } };
    const harness = await start([txHandler('jobs.run', options, () => Promise.reject(new Error('down')))]);

    expect(await harness.publish('jobs.run')).toMatchObject([{ status: 'retrying', delay: 3_600_000 }]);
    expect(await harness.advance(3_599_999)).toEqual([]);
    expect(await harness.advance(1)).toMatchObject([{ status: 'retrying', attempt: 2 }]);
    expect(await harness.advance('30d')).toMatchObject([{ status: 'dead-lettered', attempt: 3 }]);
    expect(harness.deadLetters()).toHaveLength(1);
  });

  it('skips a redelivery until the retention has passed', async () => {
    const harness = await start([step(1)], { retention: '1d' });
    const [first] = await harness.publish('step.1');

    await harness.advance('23h');
    expect(await harness.redeliver(first!)).toMatchObject([{ status: 'duplicate' }]);
    await harness.advance('2h');
    expect(await harness.redeliver(first!)).toMatchObject([{ status: 'acked' }]);
  });

  it('lets a timeout pass while the handler holds the only connection', async () => {
    const stuck = txHandler('jobs.run', { transactional, timeout: '5m' }, async ({ ctx }) => {
      started();
      await new Promise((_, reject) => ctx.signal.addEventListener('abort', () => reject(ctx.signal.reason)));
    });
    const harness = await start([stuck]);
    let started!: () => void;
    const hasStarted = new Promise<void>((resolve) => (started = resolve));

    const published = harness.publish('jobs.run');
    await hasStarted;

    expect(await harness.advance('5m')).toMatchObject([{ status: 'retrying', error: { name: 'TimeoutError' } }]);
    await published;
  });
});

describe('a transactional batch in the harness', () => {
  const batch = { size: 2, wait: '1m' };

  it('commits when it is full or the clock has moved, and skips a redelivery', async () => {
    const harness = await start([
      batchHandler({ batch }, async (run) => {
        await addEffects(run);
        await run.outbox.publish(run.tx, 'out.done', run.items);
      }),
    ]);

    const handlings = [];
    for (const n of [0, 1, 2]) handlings.push(...(await harness.publish('jobs.run', n)));
    expect(handlings.map(({ status }) => status)).toEqual(['waiting', 'acked', 'waiting']);
    expect(await harness.advance('1m')).toMatchObject([{ status: 'acked' }]);
    await harness.redeliver(handlings[1]!);

    expect(await harness.advance('1m')).toMatchObject([{ status: 'duplicate' }]);
    expect(await effects()).toEqual([0, 1, 2]);
    expect(harness.published('out.done')).toMatchObject([{ data: [0, 1] }, { data: [2] }]);
  });

  it('lets a timeout pass while the handler holds the only connection', async () => {
    const started = gate();
    const harness = await start([
      batchHandler({ batch: { ...batch, size: 1 }, timeout: '5m' }, async ({ batch: { signal } }) => {
        started.open();
        await new Promise((_, reject) => signal.addEventListener('abort', () => reject(signal.reason)));
      }),
    ]);

    const published = harness.publish('jobs.run');
    await started.opened;

    expect(await harness.advance('5m')).toMatchObject([{ status: 'dead-lettered', error: { name: 'TimeoutError' } }]);
    await published;
  });
});

describe('the outbox in the harness', () => {
  it("relays what the application's own transaction committed, and tries again after a failed publish", async () => {
    const harness = await start([]);
    harness.failNextPublish();
    await pglite.transaction((tx) => harness.get(Outbox).publish(tx, 'orders.placed', 1));

    await harness.settle();
    expect((await harness.get(JetStreamAdmin).status()).outbox).toMatchObject({ failing: [{ attempts: 1 }] });
    await harness.advance('500ms');

    expect(harness.published()).toMatchObject([{ subject: 'orders.placed', data: 1 }]);
  });
});

describe('an ordered transactional handler in the harness', () => {
  it("commits a key's messages in order through a retry", async () => {
    const options = { ordered: { key: 'key' }, retry: { backoff: ['1s'] } };
    const harness = await start([
      txHandler('jobs.{key}', options, async ({ tx, payload, ctx }) => {
        await addEffect(tx, payload);
        if (payload === 1 && ctx.attempt === 1) throw new Error('once');
      }),
    ]);

    for (const n of [1, 2]) await harness.publish('jobs.a', n);
    await harness.publish('jobs.b', 3);
    await harness.advance('1s');

    expect(await effects()).toEqual([3, 1, 2]);
  });
});

describeOnPostgres('closing the harness on a real database', () => {
  it('lets the relay finish before destroy hooks run', async () => {
    const db = await startDatabase();
    const pool = db.pool();
    let seen: number[] = [];
    @Injectable()
    class Hook {
      async onModuleDestroy() {
        const inUse = pool.totalCount - pool.idleCount;
        seen = [inUse, await db.count('njs_outbox where sent_at is null')];
      }
    }
    const imports = [JetStreamSqlModule.forRoot({ database: pgDatabase(pool), schema: db.schema })];
    const harness = await startHarness({ imports, providers: [Hook] }, { stallTimeout: '10s' });
    await db.query(`create function slow() returns trigger language plpgsql as $$
      begin perform pg_sleep(0.2); return null; end $$;
      create trigger slow after update on njs_outbox execute function slow()`);
    await harness.advance('1m');
    const tx = await db.begin();
    await harness.get(Outbox).publish(tx, 'orders.placed', 1);
    await tx.query('commit');

    await harness.close();

    expect(seen).toEqual([0, 0]);
  });

  it('does not wait in real time for a handler that never ends', async () => {
    const db = await startDatabase();
    const [started, release] = [gate(), gate()];
    const imports = [JetStreamSqlModule.forRoot({ database: pgDatabase(db.pool()), schema: db.schema })];
    const controllers = [txHandler('jobs.run', {}, () => (started.open(), release.opened))];
    const harness = await startHarness({ imports, controllers, shutdownTimeout: '1h' }, { stallTimeout: '1h' });
    const published = harness.publish('jobs.run');
    await started.opened;

    await harness.close();

    expect(await db.count('njs_inbox')).toBe(0);
    release.open();
    await published;
  });
});
