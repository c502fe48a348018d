import { randomBytes } from 'node:crypto';
import { Pool, type PoolConfig } from 'pg';
import { PostgresServer } from '../../fixtures/postgres.cjs';
import { onCleanup } from './cleanup';
import { freePort } from './nats-server';

const { DATABASE_URL, POSTGRES_BIN } = process.env;

/** `npm test` says what it leaves out, and in CI refuses to. */
export const describeOnPostgres = DATABASE_URL ? describe : describe.skip;
export const describeWithOwnPostgres = POSTGRES_BIN ? describe : describe.skip;

/**
 * A schema of the test's own, with the table `effects(id, name, n)`. It holds the transport's tables too, and is first on
 * the search path of every connection made with `config`.
 */
export async function startDatabase(url = DATABASE_URL!) {
  const schema = `test_${randomBytes(6).toString('hex')}`;
  const config = { connectionString: url, options: `-c search_path=${schema}` };
  const own = new Pool({ ...config, max: 4 }).on('error', () => {});
  await own.query(`create schema ${schema}; create table effects (id serial primary key, name text, n int)`);
  onCleanup(async () => {
    if (url === DATABASE_URL) await own.query(`drop schema ${schema} cascade`);
    await own.end();
  });
  const query = async (sql: string, params?: unknown[]) => (await own.query(sql, params)).rows;
  return {
    url,
    schema,
    config,
    query,
    count: async (from: string) => Number((await query(`select count(*) from ${from}`))[0].count),
    effects: async () => (await query('select n from effects order by id')).map(({ n }) => n as number),
    /** A pool for an application, ended after the test. */
    pool(options: PoolConfig = {}) {
      const pool = new Pool({ ...config, ...options });
      onCleanup(() => pool.ending || pool.end());
      return pool;
    },
    /** A transaction that the test ends, or else is rolled back after it. */
    async begin() {
      const client = await own.connect();
      onCleanup(() => client.release(true));
      await client.query('begin');
      return client;
    },
  };
}

export type Database = Awaited<ReturnType<typeof startDatabase>>;

/** A server that the test may stop and start. */
export async function startOwnPostgres() {
  const server = new PostgresServer(await freePort(), { bin: POSTGRES_BIN!, settings: { fsync: 'off' } });
  onCleanup(() => server.remove());
  await server.start();
  return { server, ...(await startDatabase(server.url)) };
}
