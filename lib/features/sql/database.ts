/** Hears of one channel's notifications. */
export interface SqlListener {
  /** A notification came. */
  notified(payload: string): void;
  /** The connection is gone, and no more will come. */
  lost(error: Error): void;
}

/**
 * How the transport reaches PostgreSQL. `pgDatabase`, `typeOrmDatabase`, `drizzleDatabase` and `pgliteDatabase` make
 * one; write your own for another client.
 *
 * @example
 * const database: SqlDatabase<Prisma.TransactionClient> = {
 *   transaction: (work) => prisma.$transaction(work, { timeout: 600_000 }),
 *   query: (sql, params, tx) => (tx ?? prisma).$queryRawUnsafe(sql, ...params),
 * };
 */
export interface SqlDatabase<Transaction = unknown> {
  /**
   * Calls `work` once in a new transaction, commits if it resolves, and rolls back if it rejects. What `work` is given
   * is what `@Tx()` gives; it must stop working before the ROLLBACK is sent, or a late statement would commit alone.
   * It rejects unless the COMMIT succeeded. A connection must not be used again if its COMMIT or ROLLBACK was not
   * confirmed, if a statement timed out in the client, or if it is read-only.
   */
  transaction<T>(work: (tx: Transaction) => Promise<T>): Promise<T>;
  /**
   * Runs one statement with parameters `$1`, `$2`, ..., in the transaction if one is given, and gives its rows as objects.
   * Every parameter is a string, and every column is text or null.
   */
  query(sql: string, params: string[], tx?: Transaction): Promise<unknown[]>;
  /** Listens on a channel until the returned function is called. Without it, the tables are only polled. */
  listen?(channel: string, listener: SqlListener): Promise<() => unknown>;
  /** How many connections the client may open. Default 10. */
  readonly poolSize?: number;
  /**
   * @internal The same function as `transaction`, if that rejects for a transaction that was aborted or ended, where a bare
   * COMMIT is silent. A flag would stay true in `{ ...pgDatabase(pool), transaction }`.
   */
  readonly verifyingTransaction?: unknown;
  /** @internal Tells of errors that belong to no statement. */
  onError?(report: (error: Error) => void): void;
}

/** @internal It fails unless a transaction is open and sound. */
export const ASSERT_TRANSACTION = 'savepoint njs_check';

/** @internal */
export function transactionEnded(): Error {
  return new Error('The transaction has ended. Await all work on `tx` before the handler returns.');
}

/** @internal */
export function releaseRefused(): Error {
  return new Error('Do not release `tx`: the transport does, once the transaction has ended.');
}

/** @internal With PostgreSQL's own code for it, for what cannot even be asked. */
export function notATransaction(): Error {
  return Object.assign(new Error('This is not a transaction'), { code: '25P01' });
}

/** @internal What a statement is to run on. On `client` itself as `tx`, it could wait for the caller's own transaction. */
export function targetOf<Client extends object, Tx extends object>(client: Client, tx: Tx | undefined): Client | Tx {
  if (tx && ((tx as object) === client || !('query' in tx))) throw notATransaction();
  return tx ?? client;
}
