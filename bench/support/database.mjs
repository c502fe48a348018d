import { randomBytes } from 'node:crypto';
import { migrationSql } from 'nest-jetstream/sql';
import pg from 'pg';

/**
 * Calls `use` with a new schema that has the transport's tables and `effects`, and drops it afterwards. A contender
 * connects with `database`, and `query` has the schema on its search path.
 */
export async function withSchema(databaseUrl, use) {
  const schema = `njs_bench_${randomBytes(4).toString('hex')}`;
  const client = new pg.Client(databaseUrl);
  await client.connect();
  try {
    await client.query(`${migrationSql({ schema })} set search_path = ${schema}`);
    await client.query('create table effects (order_id int not null, total int not null)');
    return await use({ database: { databaseUrl, schema }, query: (...args) => client.query(...args) });
  } finally {
    await client.query(`drop schema if exists ${schema} cascade`).finally(() => client.end());
  }
}

/** SQL for the time of the nth retained row, which is old but well within `retention`. */
export const RETAINED_AT = "now() - interval '2 days' + n * interval '1 millisecond'";
/** SQL for a time after all retained rows and before all rows of a round. */
export const AFTER_RETAINED = "now() - interval '1 day'";

/** Vacuums and checkpoints after a bulk load, so that PostgreSQL does not do it in the middle of a round. */
export async function vacuumAndCheckpoint(query, table) {
  await query(`vacuum analyze ${table}`);
  await query('checkpoint').catch((error) => console.error(`No checkpoint after the load: ${error.message}`));
}

export async function describePostgres(databaseUrl) {
  const client = new pg.Client(databaseUrl);
  await client.connect();
  try {
    const show = async (name) => (await client.query(`show ${name}`)).rows[0][name];
    const [version] = (await show('server_version')).split(' ');
    return `PostgreSQL ${version}, fsync ${await show('fsync')}, synchronous_commit ${await show('synchronous_commit')}`;
  } finally {
    await client.end();
  }
}
