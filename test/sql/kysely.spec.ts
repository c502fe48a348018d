import { DummyDriver, Kysely, type LogEvent, PostgresDialect, sql } from 'kysely';
import { kyselyDatabase } from 'nest-jetstream/sql';
import { Client, Pool } from 'pg';
import { allSettled, publishAll } from '../support/app';
import { describeOnPostgres } from '../support/postgres';
import { until } from '../support/wait';
import { onPostgres, startWith as start } from './libraries';

const open = onPostgres.Kysely!;

describeOnPostgres('kyselyDatabase', () => {
  it("needs no pool to survive a handler's connection being killed", async () => {
    const library = await open();
    const database = kyselyDatabase(library.client as Kysely<unknown>);
    const app = await start({ ...library, database }, true, async ({ tx, ctx }) => {
      await library.add(tx, ctx.attempt);
      if (ctx.attempt > 1) return;
      const mine = `pg_locks where relation = 'effects'::regclass and mode = 'RowExclusiveLock'`;
      await library.query(`select pg_terminate_backend(pid) from ${mine}`);
      await until(async () => (await library.count(mine)) === 0);
    });

    await publishAll(app.nats, 'jobs.run', [1]);
    await allSettled(app.nats);

    expect(await app.committed()).toEqual([2]);
  });

  it("applies the dialect's hooks and the log to a handler's transaction", async () => {
    const library = await open();
    const logged: string[] = [];
    const db: Kysely<unknown> = new Kysely({
      dialect: new PostgresDialect({
        pool: library.pool as Pool,
        onCreateConnection: async (each) => void (await each.executeQuery(sql`set my.tenant = '7'`.compile(db))),
      }),
      log: ({ query }: LogEvent) => void logged.push(query.sql.trim()),
    });
    const insert = "insert into effects (n) values (current_setting('my.tenant')::int)";
    const app = await start({ ...library, database: kyselyDatabase(db) }, true, ({ tx }) => library.raw(tx, insert));

    await publishAll(app.nats, 'jobs.run', [1]);
    await allSettled(app.nats);

    expect([await app.committed(), logged]).toEqual([[7], expect.arrayContaining(['begin', insert])]);
  });

  it("rejects with the work's own error if the ROLLBACK fails too", async () => {
    const { database, raw } = await open();
    const work = (tx: unknown) =>
      raw(tx, 'select pg_terminate_backend(pg_backend_pid())').catch(() => Promise.reject(new Error('mine')));

    await expect(database.transaction(work)).rejects.toThrow('mine');
  });

  it('streams in a transaction, and refuses to after its rollback', async () => {
    const { pool, raw } = await open();
    /** It has one row, and sends no statement. */
    class Cursor {
      private readonly rows = [{ n: 1 }];
      submit = (protocol: { sync(): void }) => protocol.sync();
      handleReadyForQuery() {}
      read = async () => this.rows.splice(0);
      async close() {}
    }
    const dialect = new PostgresDialect({ pool: pool as Pool, cursor: Cursor as never });
    const read = async (tx: any) => {
      for await (const row of tx.selectFrom('effects').selectAll().stream()) return row;
    };

    const seen: unknown[] = [];

    const ended = kyselyDatabase(new Kysely({ dialect })).transaction(async (tx) => {
      seen.push(await read(tx));
      await raw(tx, 'rollback');
      seen.push(await read(tx));
    });

    await expect(ended).rejects.toThrow('not a transaction');
    expect(seen).toEqual([{ n: 1 }]);
  });

  it('refuses a transaction in place of the database', async () => {
    const { ownTransaction } = await open();

    await expect(ownTransaction(async (tx) => kyselyDatabase(tx))).rejects.toThrow('and not a transaction');
  });

  it('refuses to start on a driver other than pg', async () => {
    const library = await open();
    const dialect = Object.assign(new PostgresDialect({ pool: new Pool() }), { createDriver: () => new DummyDriver() });

    await expect(start({ ...library, database: kyselyDatabase(new Kysely({ dialect })) })).rejects.toThrow(
      'takes a Kysely with a PostgresDialect',
    );
  });
});

describe('kyselyDatabase', () => {
  const db = new Kysely({ dialect: new PostgresDialect({ pool: new Pool() }) });

  it.each([
    ['nothing', () => kyselyDatabase(undefined as never), 'takes a Kysely'],
    ['a pool first', () => kyselyDatabase(new Pool() as never), 'takes a Kysely'],
    ['a single client second', () => kyselyDatabase(db, new Client() as never), "the dialect's Pool"],
  ])('refuses %s', (_, make, message) => expect(make).toThrow(message));

  it('takes its size from the pool', () => {
    expect(kyselyDatabase(db, new Pool({ max: 3 })).poolSize).toBe(3);
  });
});
