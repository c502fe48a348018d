import { JetStreamConfigurationError } from '../../../core/errors.js';
import { notATransaction, type SqlDatabase } from '../database.js';
import type { PgClientLike, PgPoolLike } from './driver-types.js';
import { inTransaction, isPool, pgDatabase } from './pg.js';
import { type PgliteLike, pgliteDatabase } from './pglite.js';

/** What is used of the database that Drizzle's `drizzle()` gives. */
export interface DrizzleDbLike {
  /** The driver's own client. */
  readonly $client?: unknown;
  /** Drizzle's way to its session. */
  readonly _: { readonly session: object };
}

interface Session {
  readonly client?: unknown;
  /** Drizzle 0.x returns the driver's result, and 1.0 its rows. */
  prepareQuery(query: { sql: string; params: string[] }): { execute(): Promise<{ rows: unknown[] } | unknown[]> };
  transaction<T>(work: (tx: DrizzleDbLike) => Promise<T>): Promise<T>;
}

/**
 * Uses a Drizzle database on a node-postgres `Pool`, or on PGlite. `@Tx()` gives Drizzle's transaction.
 *
 * @example
 * JetStreamSqlModule.forRoot({ database: drizzleDatabase(drizzle(pool, { schema })) });
 */
export function drizzleDatabase(db: DrizzleDbLike): SqlDatabase {
  const [client, session] = [db?.$client, db?._?.session as Session | undefined];
  const isPglite = typeof (client as PgliteLike | undefined)?.listen === 'function' && 'exec' in (client as object);
  if (!session || session.client !== client || !(isPglite || isPool(client))) {
    throw new JetStreamConfigurationError(
      'drizzleDatabase takes what drizzle() gives for a node-postgres Pool or for PGlite. For another driver, write a SqlDatabase.',
    );
  }
  const transaction: SqlDatabase<DrizzleDbLike>['transaction'] = (work) =>
    isPool(client) ? onPool(client, session, work) : session.transaction(work);
  const database: SqlDatabase<DrizzleDbLike> = {
    ...(isPool(client)
      ? { ...pgDatabase(client), verifyingTransaction: transaction }
      : pgliteDatabase(client as PgliteLike)),
    transaction,
    query: async (sql, params, tx) => {
      if (tx === db || (tx && !tx._?.session)) throw notATransaction();
      try {
        const result = await ((tx ?? db)._.session as Session).prepareQuery({ sql, params }).execute();
        return Array.isArray(result) ? result : result.rows;
      } catch (error) {
        // Drizzle's own error quotes the parameters, and so the payload.
        throw (error as Error).cause ?? error;
      }
    },
  };
  return database;
}

/**
 * Drizzle's own transaction loses its connection if BEGIN fails, lets a dropped one end the process, and goes on working
 * after its end. So it is run inside one of ours, with its BEGIN, COMMIT and ROLLBACK left out.
 */
function onPool<T>(pool: PgPoolLike, session: Session, work: (tx: DrizzleDbLike) => Promise<T>): Promise<T> {
  return inTransaction(pool, (lent) => {
    let isInside = false;
    const client: Pick<PgClientLike, 'query'> = {
      query: (config, params) =>
        !isInside && /^(begin|commit|rollback)$/.test((config as unknown as { text: string }).text)
          ? Promise.resolve({ rows: [] })
          : lent.query(config, params),
    };
    return (Object.create(session, { client: { value: client } }) as Session).transaction((tx) => {
      isInside = true;
      return work(tx).finally(() => (isInside = false));
    });
  });
}
