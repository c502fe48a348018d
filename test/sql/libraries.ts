import { PGlite } from '@electric-sql/pglite';
import * as drizzle0 from 'drizzle-orm';
import { drizzle as drizzle0OnPg } from 'drizzle-orm/node-postgres';
import * as core0 from 'drizzle-orm/pg-core';
import { drizzle as drizzle0OnPglite } from 'drizzle-orm/pglite';
import {
  drizzleDatabase,
  JetStreamSqlModule,
  Outbox,
  pgDatabase,
  pgliteDatabase,
  type SqlDatabase,
  typeOrmDatabase,
} from 'nest-jetstream/sql';
import type { Pool, PoolConfig } from 'pg';
import * as typeOrm1 from 'typeorm';
import * as typeOrm0 from 'typeorm-0.3';
import { startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { startNats } from '../support/nats-server';
import { type Database, startDatabase } from '../support/postgres';
import { sorted } from '../support/wait';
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

/** A library on a real server, with the node-postgres pool under it. */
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

export const onPostgres: Record<string, (config?: PoolConfig, typeOrmOptions?: object) => Promise<PooledLibrary>> = {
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
};

let shared: PGlite | undefined;
afterAll(() => shared?.close());
async function emptyPglite() {
  const pglite = (shared ??= new PGlite());
  await pglite.exec('drop schema if exists njs cascade; drop table if exists effects; create table effects (n int)');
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
) {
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
