import { PGlite } from '@electric-sql/pglite';
import { type EntityManager, EntitySchema, MikroORM } from '@mikro-orm/postgresql';
import * as drizzle0 from 'drizzle-orm';
import { drizzle as drizzle0OnPg } from 'drizzle-orm/node-postgres';
import * as core0 from 'drizzle-orm/pg-core';
import { drizzle as drizzle0OnPglite } from 'drizzle-orm/pglite';
import { CamelCasePlugin, Kysely, ParseJSONResultsPlugin, PostgresDialect, sql as kyselySql } from 'kysely';
import type { JetStreamHandlerOptions } from 'nest-jetstream';
import {
  drizzleDatabase,
  JetStreamSqlModule,
  kyselyDatabase,
  mikroOrmDatabase,
  prismaDatabase,
  Outbox,
  pgDatabase,
  pgliteDatabase,
  type SqlDatabase,
  typeOrmDatabase,
} from 'nest-jetstream/sql';
import type { PoolConfig } from 'pg';
import * as typeOrm1 from 'typeorm';
import * as typeOrm0 from 'typeorm-0.3';
import { startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { startNats } from '../support/nats-server';
import { type Database, startDatabase } from '../support/postgres';
import { sorted } from '../support/wait';
import { Pool as PrismaPool, PrismaClient, PrismaPg } from './prisma';
import { type Run, STREAMS, txHandler } from './support';

/** One client library, used in its own way. */
export interface Library {
  database: SqlDatabase;
  schema: string;
  /** What a user might pass by mistake for a transaction. */
  client: object;
  query(sql: string): Promise<any[]>;
  add(tx: any, n: number): Promise<unknown>;
  raw(tx: any, sql: string): Promise<unknown>;
  ownTransaction(work: (tx: any) => Promise<unknown>): Promise<unknown>;
}

/** What the fault tests use of a node-postgres pool. */
interface Pool {
  options: { max: number };
  connect(): Promise<{ query(sql: string): Promise<unknown>; release(): unknown }>;
  on(event: 'acquire' | 'remove', listener: (client: any) => void): unknown;
}

/** A library on a real server, with the pool under it. */
export type PooledLibrary = Library & Omit<Database, 'pool'> & { pool: Pool };

const DRIZZLE_0 = { sql: drizzle0.sql, effects: core0.pgTable('effects', { n: core0.integer() }) };

// Drizzle 1 is published only as an ES module.
async function loadDrizzle1() {
  const { sql } = await import('drizzle-orm-1');
  const core = await import('drizzle-orm-1/pg-core');
  return { sql, effects: core.pgTable('effects', { n: core.integer() }) };
}

const inDrizzle = (
  { sql, effects }: { sql: { raw(text: string): unknown }; effects: unknown },
  db: any,
  database: SqlDatabase,
) => ({
  database,
  client: db,
  add: async (tx: any, n: number) => tx.insert(effects).values({ n }),
  raw: async (tx: any, text: string) => tx.execute(sql.raw(text)),
  ownTransaction: (work: any) => db.transaction(work),
});
const plain = {
  add: (tx: any, n: number) => tx.query('insert into effects (n) values ($1)', [n]),
  raw: (tx: any, text: string) => tx.query(text),
};

async function inTypeOrm(db: Database, client: any, database: SqlDatabase) {
  await client.initialize();
  onCleanup(() => client.destroy());
  const add = (tx: any, n: number) => tx.getRepository('effects').insert({ n });
  const ownTransaction = (work: any) => client.transaction(work);
  return { ...db, ...plain, add, client, pool: client.driver.master, database, ownTransaction };
}
const EFFECT = {
  name: 'effects',
  columns: { id: { type: Number, primary: true, generated: true }, n: { type: Number } },
} as const;
const dataSourceOptions = (db: Database, config?: PoolConfig) =>
  ({ type: 'postgres', url: db.url, extra: { options: db.config.options, ...config } }) as const;

/** `pool` is what PrismaPg takes: a pool, or the settings of one that Prisma keeps to itself. */
export function inPrisma(db: Database, pool: object, options?: object) {
  const client = new PrismaClient({ adapter: new PrismaPg(pool, { schema: db.schema }), ...options });
  onCleanup(() => client.$disconnect());
  return {
    ...db,
    client,
    database: prismaDatabase(client),
    add: async (tx: any, n: number) => tx.effect.create({ data: { n } }),
    raw: async (tx: any, text: string) => tx.$executeRawUnsafe(text),
    ownTransaction: (work: any) => client.$transaction(work),
  };
}

/** The plugins change results, which the transport's own statements must not notice. */
async function openKysely(config?: PoolConfig) {
  const db = await startDatabase();
  const pool = db.pool(config);
  const plugins = [new CamelCasePlugin(), new ParseJSONResultsPlugin()];
  const client = new Kysely<{ effects: { n: number } }>({ dialect: new PostgresDialect({ pool }), plugins });
  return {
    ...db,
    pool,
    client,
    database: kyselyDatabase(client, pool),
    add: async (tx: typeof client, n: number) => tx.insertInto('effects').values({ n }).execute(),
    raw: async (tx: typeof client, text: string) => kyselySql.raw(text).execute(tx),
    ownTransaction: (work: any) => client.transaction().execute(work),
  };
}

export class Effect {
  declare id: number;
  declare n: number;
}

export async function openMikroOrm({ max = 10, ...connection }: PoolConfig = {}, options?: object) {
  const db = await startDatabase();
  const properties = { id: { type: 'integer', primary: true }, n: { type: 'integer' } } as const;
  const orm = await MikroORM.init({
    entities: [new EntitySchema({ class: Effect, tableName: 'effects', properties })],
    clientUrl: db.url,
    pool: { min: 0, max },
    driverOptions: { connection: { options: db.config.options, ...connection }, log: { warn() {} } },
    ...options,
  });
  onCleanup(() => orm.close());
  const knex = orm.em.getKnex().client;
  const pool: Pool = {
    options: { max },
    async connect() {
      const client = await knex.acquireConnection();
      return { query: (text) => client.query(text), release: () => knex.releaseConnection(client) };
    },
    on: (event, listener) =>
      knex.pool.on(event === 'acquire' ? 'acquireSuccess' : 'destroyRequest', (_: number, client: unknown) =>
        listener(client),
      ),
  };
  return {
    ...db,
    pool,
    client: orm,
    database: mikroOrmDatabase(orm),
    add: (tx: EntityManager, n: number) => tx.persist(tx.create(Effect, { n })).flush(),
    raw: (tx: EntityManager, text: string) => tx.execute(text),
    ownTransaction: (work: any) => orm.em.transactional(work),
  };
}

export const onPostgres: Record<string, (config?: PoolConfig, libraryOptions?: object) => Promise<PooledLibrary>> = {
  async pg(config) {
    const db = await startDatabase();
    const pool = db.pool(config);
    const ownTransaction = async (work: any) => {
      const tx = await db.begin();
      await work(tx).then(
        () => tx.query('commit'),
        (error: Error) => tx.query('rollback').then(() => Promise.reject(error)),
      );
    };
    return { ...db, ...plain, pool, client: pool, database: pgDatabase(pool), ownTransaction };
  },
  async 'TypeORM 0.3'(config) {
    const db = await startDatabase();
    const entities = [new typeOrm0.EntitySchema<any>(EFFECT)];
    const source = new typeOrm0.DataSource({ ...dataSourceOptions(db, config), entities });
    return inTypeOrm(db, source, typeOrmDatabase(source));
  },
  async 'TypeORM 1'(config, options) {
    const db = await startDatabase();
    const entities = [new typeOrm1.EntitySchema<any>(EFFECT)];
    const source = new typeOrm1.DataSource({ ...dataSourceOptions(db, config), entities, ...options });
    return inTypeOrm(db, source, typeOrmDatabase(source));
  },
  async 'Drizzle 0.45'(config) {
    const db = await startDatabase();
    const pool = db.pool(config);
    const orm = drizzle0OnPg(pool);
    return { ...db, pool, ...inDrizzle(DRIZZLE_0, orm, drizzleDatabase(orm)) };
  },
  async 'Drizzle 1'(config) {
    const db = await startDatabase();
    const pool = db.pool(config);
    const orm = (await import('drizzle-orm-1/node-postgres')).drizzle({ client: pool });
    return { ...db, pool, ...inDrizzle(await loadDrizzle1(), orm, drizzleDatabase(orm)) };
  },
  async Prisma(config, options) {
    const db = await startDatabase();
    const pool = new PrismaPool({ ...db.config, ...config });
    onCleanup(() => pool.end());
    return { ...inPrisma(db, pool, options), pool };
  },
  Kysely: openKysely,
  MikroORM: openMikroOrm,
};

let shared: PGlite | undefined;
afterAll(() => shared?.close());
async function emptyPglite() {
  const pglite = (shared ??= new PGlite());
  await pglite.exec(
    'drop schema if exists njs cascade; drop table if exists effects; create table effects (id serial, n int)',
  );
  return { pglite, schema: 'njs', query: async (text: string) => (await pglite.query(text)).rows };
}

export const onPglite: Record<string, () => Promise<Library>> = {
  async PGlite() {
    const { pglite: client, ...db } = await emptyPglite();
    const ownTransaction = (work: any) => client.transaction(work);
    return { ...db, ...plain, client, database: pgliteDatabase(client), ownTransaction };
  },
  async 'Drizzle 0.45 on PGlite'() {
    const { pglite, ...db } = await emptyPglite();
    const orm = drizzle0OnPglite(pglite);
    return { ...db, ...inDrizzle(DRIZZLE_0, orm, drizzleDatabase(orm)) };
  },
  async 'Drizzle 1 on PGlite'() {
    const { pglite, ...db } = await emptyPglite();
    // The compiler takes PGlite as CommonJS here and as an ES module there.
    const orm = (await import('drizzle-orm-1/pglite')).drizzle({ client: pglite as never });
    return { ...db, ...inDrizzle(await loadDrizzle1(), orm, drizzleDatabase(orm)) };
  },
};

/** An application on that library, with a handler of `jobs.run` that has two attempts. */
export async function startWith(
  library: Library,
  transactional: true | 'staged' = true,
  run: (run: Run) => unknown = () => {},
  options: JetStreamHandlerOptions = {},
) {
  const nats = await startNats();
  const { database, schema } = library;
  const app = await startApp(nats, {
    streams: STREAMS,
    imports: [JetStreamSqlModule.forRoot({ database, schema, pollInterval: '1h' })],
    controllers: [txHandler('jobs.run', { transactional, retry: { attempts: 2, backoff: [10] }, ...options }, run)],
  });
  const committed = async () => sorted((await library.query('select n from effects')).map(({ n }) => n));
  return { nats, committed, outbox: app.app.get(Outbox), ...app };
}
