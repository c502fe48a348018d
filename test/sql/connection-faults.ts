import type { PoolConfig } from 'pg';
import { allSettled, deadLetters, publishAll } from '../support/app';
import { range, until } from '../support/wait';
import { type PooledLibrary, startWith as start } from './libraries';
import { MODES, payloads } from './support';

const TIMEOUT = 700;
const WAIT_FOR_LOCK = 'select from barrier';

/** Makes WAIT_FOR_LOCK wait until the returned function is called. */
async function lock(library: PooledLibrary) {
  await library.query('create table barrier ()');
  const holder = await library.begin();
  await holder.query('lock table barrier');
  return () => holder.query('commit');
}

/** Runs the statement on every connection that the pool may have, and puts them all back. */
async function onEveryConnection({ pool }: PooledLibrary, statement: string) {
  const clients = await Promise.all(range(pool.options.max).map(() => pool.connect()));
  for (const client of clients) await client.query(statement);
  for (const client of clients) client.release();
}

async function allDone(library: PooledLibrary, app: Awaited<ReturnType<typeof start>>) {
  await allSettled(app.nats);
  await until(async () => (await library.count('njs_staged')) === 0);
}

/** What an adapter must do when its connections fail. */
export function survivesConnectionFaults(open: (config?: PoolConfig) => Promise<PooledLibrary>) {
  it.each([
    ['the client, and its rollback with it', { query_timeout: TIMEOUT }],
    ['the server', { statement_timeout: TIMEOUT }],
  ])('commits all or nothing when a statement times out in %s', async (_, config) => {
    const library = await open(config);
    const unlock = await lock(library);
    const app = await start(library, true, async ({ tx, ctx }) => {
      await library.add(tx, ctx.attempt);
      if (ctx.attempt === 1) await library.raw(tx, WAIT_FOR_LOCK);
      await library.add(tx, 10);
    });

    await publishAll(app.nats, 'jobs.run', [1]);
    await until(async () => (await app.nats.jsm.consumers.list('JOBS').next())[0]!.delivered.consumer_seq > 1);
    await unlock();
    await allDone(library, app);

    expect(await app.committed()).toEqual([2, 10]);
  });

  it('commits nothing of a handler that catches a timeout of the client', async () => {
    const library = await open({ query_timeout: TIMEOUT });
    const unlock = await lock(library);
    const app = await start(library, true, async ({ tx, ctx }) => {
      await library.add(tx, ctx.attempt);
      if (ctx.attempt === 1) await library.raw(tx, 'insert into effects (n) select 99 from barrier').catch(unlock);
    });

    await publishAll(app.nats, 'jobs.run', [1]);
    await allDone(library, app);

    expect(await app.committed()).toEqual([2]);
  });

  it('acks a commit that timed out in the client and succeeded, without running again', async () => {
    const library = await open({ query_timeout: TIMEOUT });
    await library.query(`create function slow() returns trigger language plpgsql as $$
      begin perform pg_sleep(${(1.5 * TIMEOUT) / 1000}); return null; end $$;
      create constraint trigger slow after insert on effects initially deferred for each row execute function slow()`);
    let runs = 0;
    const app = await start(library, true, ({ tx }) => library.add(tx, ++runs));

    await publishAll(app.nats, 'jobs.run', [1]);
    await allDone(library, app);

    expect([runs, await app.committed(), await app.admin.listDeadLetters()]).toEqual([1, [1], []]);
  });

  it('never reuses a connection whose rollback failed', async () => {
    const library = await open();
    let isArmed = false;
    // The one fault that a server cannot be made to show: it refuses the ROLLBACK, and keeps the transaction open.
    library.pool.on('acquire', (client: any) => {
      const query = Object.getPrototypeOf(client).query.bind(client);
      client.query = (sql: any, ...rest: any[]) => {
        if (!isArmed || !/^rollback$/i.test(sql)) return query(sql, ...rest);
        isArmed = false;
        return Promise.reject(Object.assign(new Error('out of memory'), { severity: 'ERROR', code: '53200' }));
      };
    });
    const app = await start(library, true, async ({ tx, ctx }) => {
      await library.add(tx, ctx.attempt);
      if ((isArmed = ctx.attempt === 1)) throw new Error('half done');
    });

    await publishAll(app.nats, 'jobs.run', [1]);
    await allDone(library, app);

    expect([await app.committed(), app.errors]).toEqual([[2], []]);
  });

  it.each([
    ['is killed', 'select pg_terminate_backend(pid)', {}],
    ['is ended for being idle in its transaction', 'select', { idle_in_transaction_session_timeout: TIMEOUT }],
  ])("tries again when a handler's connection %s", async (_, end, config) => {
    const library = await open(config);
    const app = await start(library, true, async ({ tx, ctx }) => {
      await library.add(tx, ctx.attempt);
      if (ctx.attempt > 1) return;
      const mine = `pg_locks where relation = 'effects'::regclass and mode = 'RowExclusiveLock'`;
      await library.query(`${end} from ${mine}`);
      await until(async () => (await library.count(mine)) === 0);
    });

    await publishAll(app.nats, 'jobs.run', [1]);
    await allDone(library, app);

    expect(await app.committed()).toEqual([2]);
  });

  it.each(MODES)('replaces connections that a failover left read-only, with transactional: %s', async (mode) => {
    const library = await open({ max: 3, idleTimeoutMillis: 0 });
    const app = await start(library, mode, async ({ tx, ctx, outbox }) => {
      await library.add(tx, ctx.attempt);
      await outbox.publish(tx, 'out.done', 1);
    });
    await onEveryConnection(library, 'set default_transaction_read_only = on');

    await publishAll(app.nats, 'jobs.run', [1]);
    await allDone(library, app);
    await until(async () => (await library.count('njs_outbox where sent_at is not null')) === 1);

    expect([await app.committed(), await payloads(app.nats)]).toEqual([[1], [1]]);
  });

  it('replaces a connection on which a lone statement timed out, or could not write', async () => {
    const library = await open({ max: 1, idleTimeoutMillis: 0, query_timeout: TIMEOUT });
    const { database } = library;
    await lock(library);

    await expect(database.query(WAIT_FOR_LOCK, [])).rejects.toThrow('timeout');
    await database.query('set default_transaction_read_only = on', []);
    await expect(database.query('insert into effects (n) values (1)', [])).rejects.toThrow('read-only');

    expect(await database.query('insert into effects (n) values (2) returning n::text', [])).toEqual([{ n: '2' }]);
  });

  it.each(MODES)(
    'commits nothing of a transaction that other code left in the pool, with transactional: %s',
    async (mode) => {
      const library = await open({ max: 3, idleTimeoutMillis: 0 });
      const app = await start(library, mode, ({ tx }) => library.add(tx, 1));
      await onEveryConnection(library, 'begin; insert into effects (n) values (99)');

      await publishAll(app.nats, 'jobs.run', [1]);
      await allSettled(app.nats);
      expect(await library.count('(select from njs_staged union all select from njs_inbox) kept')).toBeGreaterThan(0);
      await until(async () => (await app.committed()).length > 0);

      expect(await app.committed()).toEqual([1]);
      expect(app.errors.map(({ message }) => message)).toContainEqual(
        expect.stringContaining('left a transaction open'),
      );
    },
  );

  it('keeps its connection when a handler catches an SQL error, or the commit is refused', async () => {
    const library = await open({ max: 1 });
    await library.query('alter table effects add unique (n) initially deferred');
    const app = await start(library, true, ({ tx, payload }) =>
      payload ? library.raw(tx, 'select 1 / 0').catch(() => {}) : library.add(tx, 1).then(() => library.add(tx, 1)),
    );
    let removed = 0;
    library.pool.on('remove', () => removed++);

    await publishAll(app.nats, 'jobs.run', range(2));
    await deadLetters(app, 2);

    expect(removed).toBe(0);
  });

  it('keeps its connections when handlers fail in the ordinary way', async () => {
    const library = await open({ max: 1 });
    const app = await start(library, true, ({ tx }) => library.raw(tx, 'select 1 / 0'));
    let removed = 0;
    library.pool.on('remove', () => removed++);

    await publishAll(app.nats, 'jobs.run', range(3));
    await deadLetters(app, 3);

    expect(removed).toBe(0);
  });
}
