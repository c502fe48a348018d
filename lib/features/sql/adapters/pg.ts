import { JetStreamConfigurationError } from '../../../core/errors.js';
import { type SqlDatabase, type SqlListener, targetOf } from '../database.js';
import type { PgClientLike, PgPoolLike } from './driver-types.js';
import { PgTransaction } from './pg-transaction.js';

/** @internal A smaller pool has no connection to spare for listening. */
export const MIN_POOL_TO_LISTEN = 4;

/**
 * Uses a `Pool` of the `pg` package. `@Tx()` injects a `PoolClient`.
 *
 * @example
 * JetStreamSqlModule.forRoot({ database: pgDatabase(new Pool({ connectionString })) });
 */
export function pgDatabase(pool: PgPoolLike): SqlDatabase {
  if (!isPool(pool)) {
    throw new JetStreamConfigurationError(
      'pgDatabase takes a Pool of the `pg` package. A single Client cannot be shared.',
    );
  }
  const poolSize = pool.options.max ?? 10;
  const transaction: SqlDatabase<PgClientLike>['transaction'] = (work) => inTransaction(pool, work);
  const database: SqlDatabase<PgClientLike> = {
    poolSize,
    isOn: (client) => client === pool,
    transaction,
    verifyingTransaction: transaction,
    query: async (sql, params, tx) => (await targetOf(pool, tx).query(sql, params)).rows,
    // Without a listener, an idle connection that the server drops would crash the process.
    onError: (report) => pool.on('error', report),
    ...(poolSize >= MIN_POOL_TO_LISTEN && { listen: (channel, listener) => listenOn(pool, channel, listener) }),
  };
  return database;
}

/** @internal */
export function isPool(value: unknown): value is PgPoolLike {
  return typeof (value as PgPoolLike | undefined)?.totalCount === 'number';
}

/** @internal */
export async function inTransaction<T>(pool: PgPoolLike, work: (tx: PgClientLike) => Promise<T>): Promise<T> {
  const client = await pool.connect();
  const transaction = new PgTransaction(client);
  try {
    await transaction.begin();
    const result = await work(transaction.tx);
    await transaction.commit();
    return result;
  } catch (error) {
    await transaction.rollBack();
    throw error;
  } finally {
    transaction.release();
  }
}

/** @internal */
export async function listenOn(
  pool: Pick<PgPoolLike, 'connect'>,
  channel: string,
  listener: SqlListener,
): Promise<() => void> {
  const client = await pool.connect();
  let isHeld = true;
  // The client is destroyed, so that the pool never reuses a connection that is still listening.
  const stop = (): void => {
    if (isHeld) client.release(true);
    isHeld = false;
  };
  client.on('error', (error: Error) => {
    if (isHeld) listener.lost(error);
    stop();
  });
  client.on('notification', ({ payload = '' }: { payload?: string }) => listener.notified(payload));
  try {
    await client.query(`listen ${channel}`);
  } catch (error) {
    stop();
    throw error;
  }
  return stop;
}
