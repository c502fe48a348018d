import { JetStreamConfigurationError } from '../../../core/errors.js';
import { type SqlDatabase, targetOf } from '../database.js';
import type { PgPoolLike, TypeOrmDataSourceLike, TypeOrmManagerLike } from './driver-types.js';
import { listenOn, MIN_POOL_TO_LISTEN } from './pg.js';
import { inStartedTransaction, inTransaction, queryAlone, type QueryRunner } from './typeorm-transaction.js';

/**
 * Uses a TypeORM `DataSource` of the type `postgres`. `@Tx()` injects an `EntityManager`.
 *
 * @example
 * JetStreamSqlModule.forRootAsync({
 *   inject: [DataSource],
 *   useFactory: (dataSource: DataSource) => ({ database: typeOrmDatabase(dataSource) }),
 * });
 */
export function typeOrmDatabase(dataSource: TypeOrmDataSourceLike): SqlDatabase {
  if (dataSource?.options?.type !== 'postgres') {
    throw new JetStreamConfigurationError("typeOrmDatabase takes a DataSource with `type: 'postgres'`.");
  }
  const poolSize = dataSource.options.extra?.max ?? dataSource.options.poolSize ?? 10;
  const newRunner = (): QueryRunner => dataSource.createQueryRunner!() as QueryRunner;
  const database: SqlDatabase<TypeOrmManagerLike> = {
    poolSize,
    isOn: (client) => client === (dataSource as { manager?: unknown }).manager,
    transaction: (work) =>
      hasOwnTransaction(dataSource)
        ? dataSource.transaction((manager) => inStartedTransaction(manager, work))
        : inTransaction(newRunner(), work),
    query: async (sql, params, tx) => {
      const answer =
        tx || !dataSource.createQueryRunner
          ? targetOf(dataSource, tx).query(sql, params)
          : queryAlone(newRunner(), sql, params);
      const result = ((await answer) ?? []) as unknown[];
      // For UPDATE and DELETE, TypeORM returns [rows, count].
      return Array.isArray(result[0]) ? (result[0] as unknown[]) : result;
    },
    ...(poolSize >= MIN_POOL_TO_LISTEN && {
      listen: (channel, listener) => listenOn((dataSource.driver as { master: PgPoolLike }).master, channel, listener),
    }),
  };
  return database;
}

/** Returns true if the application has replaced `transaction`, for example to choose a role or a tenant. */
function hasOwnTransaction(dataSource: TypeOrmDataSourceLike): boolean {
  let definitions = 0;
  for (let each: object | null = dataSource; each; each = Reflect.getPrototypeOf(each)) {
    if (Object.hasOwn(each, 'transaction')) definitions++;
  }
  return definitions > 1 || !dataSource.createQueryRunner;
}
