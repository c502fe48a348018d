import { JetStreamConfigurationError } from '../../../core/errors.js';
import { type SqlDatabase, targetOf } from '../database.js';

/** The part of PGlite's `Transaction` that the adapter uses. */
export interface PgliteTransactionLike {
  /** Runs a statement. */
  query(sql: string, params?: string[]): Promise<{ rows: unknown[] }>;
}

/** The part of `PGlite` that the adapter uses. */
export interface PgliteLike extends PgliteTransactionLike {
  /** Runs work in a transaction. */
  transaction<T>(work: (tx: PgliteTransactionLike) => Promise<T>): Promise<T>;
  /** Listens on a channel. */
  listen(channel: string, callback: (payload: string) => void): Promise<() => Promise<void>>;
}

/**
 * Uses a `PGlite`, which suits samples and tests. `@Tx()` injects its `Transaction`. PGlite has one connection, so a
 * handler that awaits a query outside `tx` waits forever.
 */
export function pgliteDatabase(pglite: PgliteLike): SqlDatabase {
  if (typeof pglite?.listen !== 'function') throw new JetStreamConfigurationError('pgliteDatabase takes a PGlite.');
  const database: SqlDatabase<PgliteTransactionLike> = {
    poolSize: 1,
    isOn: (client) => client === pglite,
    transaction: (work) => pglite.transaction(work),
    query: async (sql, params, tx) => (await targetOf(pglite, tx).query(sql, params)).rows,
    listen: (channel, listener) => pglite.listen(channel, (payload) => listener.notified(payload)),
  };
  return database;
}
