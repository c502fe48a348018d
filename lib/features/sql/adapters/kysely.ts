import { JetStreamConfigurationError } from '../../../core/errors.js';
import { notATransaction, type SqlDatabase } from '../database.js';
import type { BorrowedConnection } from './borrowed-connection.js';
import type { PgPoolLike } from './driver-types.js';
import { compiled, type CompiledQuery, type KyselyConnection, unsupportedKysely, watch } from './kysely-connection.js';
import { isPool, pgDatabase } from './pg.js';
import { TransactionGuard } from './transaction-guard.js';

/** The part of `Kysely` that the adapter uses. */
export interface KyselyLike {
  /** True for a transaction, which the adapter does not take. */
  readonly isTransaction: boolean;
  /** Reserves a connection. */
  connection(): object;
}

interface Kysely extends KyselyLike {
  connection(): { execute<T>(use: (db: Kysely) => Promise<T>): Promise<T> };
  transaction(): { execute<T>(work: (tx: Kysely) => Promise<T>): Promise<T> };
  getExecutor(): { provideConnection: <T>(use: (connection: KyselyConnection) => Promise<T>) => Promise<T> };
  withoutPlugins(): Kysely;
  executeQuery(query: CompiledQuery): Promise<{ rows: unknown[] }>;
}

/**
 * Uses a `Kysely` with a `PostgresDialect`. `@Tx()` injects Kysely's `Transaction`.
 *
 * @param pool The dialect's pool, which Kysely keeps private. Without it, the transport assumes ten connections, and
 * polls instead of using LISTEN.
 *
 * @example
 * JetStreamSqlModule.forRoot({ database: kyselyDatabase(new Kysely({ dialect: new PostgresDialect({ pool }) }), pool) });
 */
export function kyselyDatabase(db: KyselyLike, pool?: PgPoolLike): SqlDatabase {
  const kysely = db as Kysely;
  if (kysely?.isTransaction !== false || typeof kysely.getExecutor !== 'function') throw unsupportedKysely();
  if (pool !== undefined && !isPool(pool)) {
    throw new JetStreamConfigurationError("kyselyDatabase takes the dialect's Pool of the `pg` package second.");
  }
  const database: SqlDatabase<Kysely> = {
    ...(pool && pgDatabase(pool)),
    isOn: (client) => client === db,
    transaction: (work) => reserve(kysely, (reservation) => inTransaction(reservation, work)),
    query: async (sql, params, tx) => {
      if (tx && tx.isTransaction !== true) throw notATransaction();
      // Plugins are left out, because they rename and parse the columns of results.
      const run = (on: Kysely): Promise<{ rows: unknown[] }> => on.withoutPlugins().executeQuery(compiled(sql, params));
      return (await (tx ? run(tx) : reserve(kysely, ({ db, connection }) => connection.send(() => run(db))))).rows;
    },
  };
  return database;
}

interface Reservation {
  /** Runs all of its statements on the reserved connection. Its executor belongs to this reservation alone. */
  readonly db: Kysely;
  readonly reserved: KyselyConnection;
  readonly connection: BorrowedConnection;
}

function reserve<T>(kysely: Kysely, use: (reservation: Reservation) => Promise<T>): Promise<T> {
  return kysely.connection().execute(async (db) => {
    const reserved = await db.getExecutor().provideConnection((each) => Promise.resolve(each));
    return watch(reserved, (connection) => use({ db, reserved, connection }));
  });
}

/** Runs Kysely's own transaction, so that its plugins and its log apply. */
async function inTransaction<T>(
  { db, reserved, connection }: Reservation,
  work: (tx: Kysely) => Promise<T>,
): Promise<T> {
  const send: KyselyConnection['executeQuery'] = (...args) => connection.send(() => reserved.executeQuery(...args));
  const guard = new TransactionGuard(connection, (sql) => send(compiled(sql)));
  // The transaction gets its own view of the connection, because older releases of Kysely accept late statements.
  const guarded = replaceMethods(reserved, {
    executeQuery: (query, ...rest) => guard.send(query.sql, () => send(query, ...rest)),
    streamQuery: (...args) => {
      guard.assertOpen();
      return reserved.streamQuery(...args);
    },
  });
  db.getExecutor().provideConnection = (use) => use(guarded);
  let working: Promise<T> | undefined;
  try {
    return await db.transaction().execute((tx) => (working = guard.run(() => work(tx))));
  } catch (error) {
    // If the ROLLBACK fails, Kysely throws its error in place of the one that caused it.
    await working;
    throw error;
  } finally {
    guard.release();
  }
}

/** The other methods are bound, because they use private fields. */
function replaceMethods(connection: KyselyConnection, replacements: KyselyConnection): KyselyConnection {
  return new Proxy(connection, {
    get(target, key): unknown {
      if (Object.hasOwn(replacements, key)) return Reflect.get(replacements, key);
      const value: unknown = Reflect.get(target, key);
      return typeof value === 'function' ? value.bind(target) : value;
    },
  });
}
