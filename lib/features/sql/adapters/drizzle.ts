import { JetStreamConfigurationError } from '../../../core/errors.js';
import { notATransaction, type SqlDatabase } from '../database.js';
import type { PgClientLike, PgPoolLike } from './driver-types.js';
import { inTransaction, isPool, pgDatabase } from './pg.js';
import { type PgliteLike, pgliteDatabase } from './pglite.js';

/** The part of a Drizzle database, as returned by `drizzle()`, that the adapter uses. */
export interface DrizzleDbLike {
  /** The driver's own client. */
  readonly $client?: unknown;
  /** Drizzle's internals, which hold its session. */
  readonly _: { readonly session: object };
}

interface Session {
  readonly client?: unknown;
  /** Drizzle 0.x returns the driver's result, and 1.0 its rows. */
  prepareQuery(query: { sql: string; params: string[] }): { execute(): Promise<{ rows: unknown[] } | unknown[]> };
  transaction<T>(work: (tx: DrizzleDbLike) => Promise<T>): Promise<T>;
}

/**
 * Uses a Drizzle database on a node-postgres `Pool`, or on PGlite. `@Tx()` injects Drizzle's transaction.
 *
 * @example
 * JetStreamSqlModule.forRoot({ database: drizzleDatabase(drizzle(pool, { schema })) });
 */
export function drizzleDatabase(db: DrizzleDbLike): SqlDatabase {
  const client = db?.$client;
  const session = db?._?.session as Session | undefined;
  const isPglite = typeof (client as PgliteLike | undefined)?.listen === 'function' && 'exec' in (client as object);
  if (!session || session.client !== client || !(isPglite || isPool(client))) {
    throw new JetStreamConfigurationError(
      'drizzleDatabase takes what drizzle() returns for a node-postgres Pool or for PGlite. For another driver, write a SqlDatabase.',
    );
  }
  const transaction: SqlDatabase<DrizzleDbLike>['transaction'] = (work) =>
    isPool(client) ? onPool(client, session, work) : session.transaction(work);
  const database: SqlDatabase<DrizzleDbLike> = {
    ...(isPool(client)
      ? { ...pgDatabase(client), verifyingTransaction: transaction }
      : pgliteDatabase(client as PgliteLike)),
    isOn: (other) => other === db,
    transaction,
    query: async (sql, params, tx) => {
      if (tx === db || (tx && !tx._?.session)) throw notATransaction();
      try {
        const result = await ((tx ?? db)._.session as Session).prepareQuery({ sql, params }).execute();
        return Array.isArray(result) ? result : result.rows;
      } catch (error) {
        // Drizzle's own error quotes the parameters, which include the payload, so the driver's error is thrown
        // instead.
        throw (error as Error).cause ?? error;
      }
    },
  };
  return database;
}

/**
 * Runs Drizzle's transaction inside one of ours, and skips its BEGIN, COMMIT and ROLLBACK. By itself, it leaks its
 * connection if BEGIN fails, lets a dropped connection crash the process, and accepts statements after it has ended.
 */
function onPool<T>(pool: PgPoolLike, session: Session, work: (tx: DrizzleDbLike) => Promise<T>): Promise<T> {
  return inTransaction(pool, (pooledClient) => {
    let isInside = false;
    const client: Pick<PgClientLike, 'query'> = {
      query: (config, params) =>
        !isInside && /^(begin|commit|rollback)$/.test((config as unknown as { text: string }).text)
          ? Promise.resolve({ rows: [] })
          : pooledClient.query(config, params),
    };
    return (Object.create(session, { client: { value: client } }) as Session).transaction((tx) => {
      isInside = true;
      return work(tx).finally(() => (isInside = false));
    });
  });
}
