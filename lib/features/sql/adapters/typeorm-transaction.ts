import { releaseRefused, transactionEnded } from '../database.js';
import { BorrowedConnection } from './borrowed-connection.js';
import type { PgClientLike, TypeOrmManagerLike } from './driver-types.js';
import { TransactionGuard } from './transaction-guard.js';

/** @internal The part of TypeORM's `QueryRunner` that the adapter uses. */
export interface QueryRunner {
  readonly manager: { transaction<T>(work: (manager: TypeOrmManagerLike) => Promise<T>): Promise<T> };
  readonly isReleased: boolean;
  connect(): Promise<PgClientLike>;
  query(sql: string, ...rest: unknown[]): Promise<unknown>;
  release(): Promise<void>;
}

/** @internal Runs one statement outside any transaction. */
export function queryAlone(runner: QueryRunner, sql: string, params: string[]): Promise<unknown> {
  return borrow(runner, () => runner.query(sql, params));
}

type Work<T> = (manager: TypeOrmManagerLike) => Promise<T>;

/** @internal Runs TypeORM's own transaction, so that its subscribers and its isolation level apply. */
export function inTransaction<T>(runner: QueryRunner, work: Work<T>): Promise<T> {
  return borrow(runner, (connection) => runner.manager.transaction(guard(runner, connection, work)));
}

/** @internal Runs work in a transaction that the application's own code starts and ends, and watches its connection. */
export async function inStartedTransaction<T>(manager: TypeOrmManagerLike, work: Work<T>): Promise<T> {
  const runner = (manager as TypeOrmManagerLike & { queryRunner: QueryRunner }).queryRunner;
  const { connection, release } = await watch(runner);
  connection.began();
  runner.release = release;
  return guard(runner, connection, work)(manager);
}

function guard<T>(runner: QueryRunner, connection: BorrowedConnection, work: Work<T>): Work<T> {
  const query = runner.query.bind(runner);
  const transaction = new TransactionGuard(connection, query);
  runner.query = (sql, ...rest) => transaction.send(sql, () => query(sql, ...rest));
  return (manager) => transaction.run(() => work(manager));
}

async function borrow<T>(runner: QueryRunner, use: (connection: BorrowedConnection) => Promise<T>): Promise<T> {
  const { connection, release } = await watch(runner);
  runner.release = () => Promise.reject(releaseRefused());
  try {
    return await use(connection);
  } finally {
    await release();
  }
}

/**
 * Watches the runner's connection, and returns a `release` that closes it if it is not reusable. TypeORM's own returns
 * a connection to the pool after any failure, even a failed ROLLBACK.
 */
async function watch(runner: QueryRunner): Promise<{ connection: BorrowedConnection; release: () => Promise<void> }> {
  const connection = new BorrowedConnection(await runner.connect());
  const query = runner.query.bind(runner);
  const returnToPool = runner.release.bind(runner);
  runner.query = async (...args) => {
    if (connection.closeReason) throw connection.closeReason;
    try {
      return await query(...args);
    } catch (error) {
      const driverError = (error as { driverError?: unknown } | undefined)?.driverError;
      if (driverError && !runner.isReleased) connection.failed(driverError);
      throw error;
    }
  };
  const release = (): Promise<void> => {
    // The pool drops a closed connection. TypeORM has already released a connection that reported an error.
    if (!connection.isReusable && !runner.isReleased) connection.close(transactionEnded());
    runner.release = returnToPool;
    return returnToPool();
  };
  return { connection, release };
}
