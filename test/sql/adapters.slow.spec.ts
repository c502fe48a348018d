import { PGlite } from '@electric-sql/pglite';
import { sql } from 'drizzle-orm';
import { drizzle as drizzleOnPg } from 'drizzle-orm/node-postgres';
import { integer, pgTable } from 'drizzle-orm/pg-core';
import { drizzle as drizzleOnPglite } from 'drizzle-orm/pglite';
import {
  drizzleDatabase,
  JetStreamSqlModule,
  Outbox,
  pgDatabase,
  pgliteDatabase,
  type SqlDatabase,
  typeOrmDatabase,
} from 'nest-jetstream/sql';
import { Client } from 'pg';
import { DataSource, EntitySchema } from 'typeorm';
import { deadLetters, publishAll, startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { startNats } from '../support/nats-server';
import { describeOnPostgres, startDatabase } from '../support/postgres';
import { sorted, until } from '../support/wait';
import { MODES, payloads, type Run, STREAMS, txHandler } from './support';

/** One client library, used in its own way. */
interface Library {
  database: SqlDatabase;
  schema: string;
  /** What a user might pass by mistake for a transaction. */
  client: object;
  query(sql: string): Promise<any[]>;
  add(tx: any, n: number): Promise<unknown>;
  raw(tx: any, sql: string): Promise<unknown>;
  ownTransaction(work: (tx: any) => Promise<unknown>): Promise<unknown>;
}

const effects = pgTable('effects', { n: integer() });
const inDrizzle = (db: any) => ({
  database: drizzleDatabase(db),
  client: db,
  add: async (tx: any, n: number) => tx.insert(effects).values({ n }),
  raw: async (tx: any, text: string) => tx.execute(sql.raw(text)),
  ownTransaction: (work: any) => db.transaction(work),
});
const plain = {
  add: (tx: any, n: number) => tx.query('insert into effects (n) values ($1)', [n]),
  raw: (tx: any, text: string) => tx.query(text),
};

const onPostgres: Record<string, () => Promise<Library>> = {
  async pg() {
    const db = await startDatabase();
    const client = db.pool();
    const ownTransaction = async (work: any) => {
      const tx = await db.begin();
      await work(tx).then(
        () => tx.query('commit'),
        (error: Error) => tx.query('rollback').then(() => Promise.reject(error)),
      );
    };
    return { ...db, ...plain, client, database: pgDatabase(client), ownTransaction };
  },
  async TypeORM() {
    const db = await startDatabase();
    const columns = { id: { type: Number, primary: true, generated: true }, n: { type: Number } } as const;
    const Effect = new EntitySchema<{ id: number; n: number }>({ name: 'effects', columns });
    const extra = { options: db.config.options };
    const client = await new DataSource({ type: 'postgres', url: db.url, entities: [Effect], extra }).initialize();
    onCleanup(() => client.destroy());
    const add = (tx: any, n: number) => tx.getRepository(Effect).insert({ n });
    const ownTransaction = (work: any) => client.transaction(work);
    return { ...db, ...plain, add, client, database: typeOrmDatabase(client), ownTransaction };
  },
  async Drizzle() {
    const db = await startDatabase();
    return { ...db, ...inDrizzle(drizzleOnPg(db.pool())) };
  },
};

let shared: PGlite | undefined;
afterAll(() => shared?.close());
async function emptyPglite() {
  const pglite = (shared ??= new PGlite());
  await pglite.exec('drop schema if exists njs cascade; drop table if exists effects; create table effects (n int)');
  return { pglite, schema: 'njs', query: async (text: string) => (await pglite.query(text)).rows };
}

const onPglite: Record<string, () => Promise<Library>> = {
  async PGlite() {
    const { pglite: client, ...db } = await emptyPglite();
    const ownTransaction = (work: any) => client.transaction(work);
    return { ...db, ...plain, client, database: pgliteDatabase(client), ownTransaction };
  },
  async 'Drizzle on PGlite'() {
    const { pglite, ...db } = await emptyPglite();
    return { ...db, ...inDrizzle(drizzleOnPglite(pglite)) };
  },
};

async function start(library: Library, transactional: true | 'staged' = true, run: (run: Run) => unknown = () => {}) {
  const nats = await startNats();
  const { database, schema } = library;
  const app = await startApp(nats, {
    streams: STREAMS,
    imports: [JetStreamSqlModule.forRoot({ database, schema, pollInterval: '1h' })],
    controllers: [txHandler('jobs.run', { transactional, retry: { attempts: 2, backoff: [10] } }, run)],
  });
  const committed = async () => sorted((await library.query('select n from effects')).map(({ n }) => n));
  return { nats, committed, outbox: app.app.get(Outbox), ...app };
}

function behavesAsADatabase(_: string, open: () => Promise<Library>) {
  it.each(MODES)('commits, retries and gives up with transactional: %s', async (transactional) => {
    const library = await open();
    const app = await start(library, transactional, async ({ payload, tx, ctx, outbox }) => {
      await library.add(tx, payload);
      await outbox.publish(tx, 'out.done', payload, { key: 'one' });
      if (payload === 2 && ctx.attempt === 1) throw new Error('once');
      if (payload === 3) await library.raw(tx, 'select 1 / 0').catch(() => {});
    });

    await publishAll(app.nats, 'jobs.run', [1, 2, 3]);
    const [letter] = await deadLetters(app, 1);
    await until(async () => (await payloads(app.nats)).length === 2);
    await until(async () => {
      const { inbox, outbox } = await app.admin.status();
      return inbox!.backlog + outbox!.backlog === 0;
    });

    expect(letter).toMatchObject({ sequence: 3, error: { message: expect.stringContaining('A statement failed') } });
    expect([await app.committed(), await payloads(app.nats)]).toEqual([
      [1, 2],
      [1, 2],
    ]);
    expect(app.errors).toEqual([]);
  });

  it("publishes from a transaction of the user's, and refuses the client in its place", async () => {
    const library = await open();
    const { nats, outbox } = await start(library);

    await library.ownTransaction(async (tx) => {
      await expect(outbox.publish(library.client, 'out.a', 0)).rejects.toThrow('not an open transaction');
      await expect(outbox.publish({ id: 1 }, 'out.a', 0)).rejects.toThrow('not an open transaction');
      await outbox.publish(tx, 'out.a', 1);
    });

    expect(await until(async () => (await payloads(nats))[0])).toBe(1);
  });

  it('keeps nothing of a branch that is still running when another fails', async () => {
    const library = await open();
    const branches: Promise<unknown>[] = [];
    const beside = (branch: Promise<unknown>) => {
      branches.push(branch.catch(() => {}));
      return Promise.all([branch, Promise.reject(new Error('the other branch'))]);
    };
    const app = await start(library, true, ({ tx }) => beside(library.add(tx, 1).then(() => library.add(tx, 2))));

    await publishAll(app.nats, 'jobs.run', [1]);
    await deadLetters(app, 1);
    await expect(library.ownTransaction((tx) => beside(app.outbox.publish(tx, 'out.a', 1)))).rejects.toThrow('other');
    await Promise.all(branches);

    expect([await app.committed(), await library.query(`select from ${library.schema}.njs_outbox`)]).toEqual([[], []]);
  });

  it('lets nothing be done with `tx` after the handler has ended', async () => {
    const library = await open();
    let leaked: unknown;
    const { nats, outbox, committed } = await start(library, true, ({ tx, outbox }) =>
      outbox.publish((leaked = tx), 'out.a', 1),
    );
    await publishAll(nats, 'jobs.run', [1]);
    await until(async () => (await payloads(nats)).length === 1);

    await expect(library.add(leaked, 1)).rejects.toThrow();
    await expect(outbox.publish(leaked as object, 'out.a', 2)).rejects.toThrow(/ended|closed|released/);
    expect(await committed()).toEqual([]);
  });
}

describe.each(Object.entries(onPglite))('%s', behavesAsADatabase);

describeOnPostgres.each(Object.entries(onPostgres))('%s', (name, open) => {
  behavesAsADatabase(name, open);

  it('outlives a connection that the server ends while a handler holds it', async () => {
    const library = await open();
    const { nats, committed } = await start(library, true, async ({ tx, ctx }) => {
      await library.add(tx, ctx.attempt);
      if (ctx.attempt > 1) return;
      const mine = `pg_locks where relation = 'effects'::regclass and mode = 'RowExclusiveLock'`;
      await library.query(`select pg_terminate_backend(pid) from ${mine}`);
      await until(async () => (await library.query(`select from ${mine}`)).length === 0);
    });

    await publishAll(nats, 'jobs.run', [1]);

    expect(await until(async () => (await committed())[0])).toBe(2);
  });
});

describeOnPostgres('a nested TypeORM transaction that the handler leaves open', () => {
  it.each(['throws', 'returns'])('is rolled back with all the rest when the handler %s', async (ending) => {
    const library = await onPostgres.TypeORM!();
    const app = await start(library, true, async ({ tx }) => {
      await library.add(tx, 1);
      await new Promise((begun) => tx.transaction(() => new Promise(() => begun(0))));
      if (ending === 'throws') throw new Error('half done');
    });

    await publishAll(app.nats, 'jobs.run', [1]);
    await deadLetters(app, 1);

    expect(await app.committed()).toEqual([]);
    expect(await library.query("select from pg_locks where relation = 'effects'::regclass")).toEqual([]);
  });
});

describe('an adapter', () => {
  it.each([
    [() => pgDatabase(new Client() as any), 'takes a Pool'],
    [() => drizzleDatabase(drizzleOnPg(new Client())), 'for a node-postgres Pool or for PGlite'],
    [() => typeOrmDatabase({ options: { type: 'mysql' } } as any), "with `type: 'postgres'`"],
    [() => pgliteDatabase(undefined as any), 'takes a PGlite'],
  ])('refuses a client that it cannot use safely (%#)', (make, message) => expect(make).toThrow(message));
});
