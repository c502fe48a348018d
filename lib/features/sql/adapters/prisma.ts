import { JetStreamConfigurationError } from '../../../core/errors.js';
import { notATransaction, type SqlDatabase } from '../database.js';
import type { PgClientLike, PgPoolLike } from './driver-types.js';
import { LentClient } from './lent-client.js';
import { listenOn, MIN_POOL_TO_LISTEN } from './pg.js';
import { refuseArrays } from './prisma-arrays.js';
import { connectBeside, interceptTransactions, type PrismaPg, withConnection } from './prisma-pool.js';

/** The part of `PrismaClient` that the adapter uses. */
export interface PrismaClientLike {
  /** Connects. A transaction does not have this method. */
  $connect(): Promise<void>;
  /** Runs a statement. */
  $queryRawUnsafe(sql: string, ...params: string[]): PromiseLike<unknown>;
  /** Runs work in a transaction. */
  $transaction<T>(work: (tx: object) => Promise<T>, options: { maxWait: number; timeout: number }): Promise<T>;
}

/**
 * By default, Prisma waits two seconds for a connection and rolls back after five, which would fail every slow handler.
 * This `timeout` is the longest that it accepts.
 */
const LIMITS = { maxWait: 30_000, timeout: 2 ** 31 - 1 };

const UNSUPPORTED =
  'prismaDatabase takes a PrismaClient of Prisma 7.10 or later whose `adapter` is a PrismaPg, from @prisma/adapter-pg. For ' +
  'another driver, write a SqlDatabase.';

/**
 * Uses a `PrismaClient` on `@prisma/adapter-pg`, with or without extensions. `@Tx()` injects a
 * `Prisma.TransactionClient`. Prisma's transaction timeout does not apply to handlers.
 *
 * @example
 * JetStreamSqlModule.forRootAsync({
 *   inject: [PrismaService],
 *   useFactory: (prisma: PrismaService) => ({ database: prismaDatabase(prisma) }),
 * });
 */
export function prismaDatabase(prisma: PrismaClientLike): SqlDatabase {
  const factory = (prisma as { _engineConfig?: { adapter?: PrismaPg } } | undefined)?._engineConfig?.adapter;
  if (factory?.adapterName !== '@prisma/adapter-pg' || isTransaction(prisma)) {
    throw new JetStreamConfigurationError(UNSUPPORTED);
  }
  const poolSize = factory.config?.max ?? 10;
  let intercepting: Promise<void> | undefined;

  const transaction = async <T>(work: (tx: object) => Promise<T>): Promise<T> => {
    await (intercepting ??= interceptTransactions(factory));
    let lent: LentClient | undefined;
    const connect = async (pool: PgPoolLike): Promise<PgClientLike> => {
      lent = new LentClient(await pool.connect());
      return lent.guarded;
    };
    const guardedWork = (tx: object): Promise<T> => {
      if (!lent) throw new JetStreamConfigurationError(UNSUPPORTED);
      return lent.guard.run(() => {
        if (!refuseArrays(tx)) throw new JetStreamConfigurationError(UNSUPPORTED);
        return work(tx);
      });
    };
    return withConnection(connect, () => prisma.$transaction(guardedWork, LIMITS));
  };

  const database: SqlDatabase<object> = {
    poolSize,
    isOn: (client) => client === prisma,
    transaction,
    query: async (sql, params, tx) => {
      if (tx && !isTransaction(tx)) throw notATransaction();
      return (await ((tx ?? prisma) as PrismaClientLike).$queryRawUnsafe(sql, ...params)) as unknown[];
    },
    ...(poolSize >= MIN_POOL_TO_LISTEN && {
      listen: (channel, listener) => listenOn({ connect: () => connectBeside(factory) }, channel, listener),
    }),
  };
  return database;
}

function isTransaction(client: Partial<PrismaClientLike>): boolean {
  return typeof client.$queryRawUnsafe === 'function' && client.$connect === undefined;
}
