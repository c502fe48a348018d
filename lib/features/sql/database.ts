import { NonRetryableError } from '../../core/errors.js';
import { isObject } from '../../util/check.js';

/** Receives the notifications of one channel. */
export interface SqlListener {
  /** Called for each notification. */
  notified(payload: string): void;
  /** Called when the connection is lost. No more notifications follow. */
  lost(error: Error): void;
}

/**
 * The adapter through which the transport uses PostgreSQL. `pgDatabase`, `prismaDatabase`, `typeOrmDatabase` and the
 * other functions with such a name create one. For another client, write your own.
 *
 * @example
 * const database: SqlDatabase<MyTransaction> = {
 *   transaction: (work) => client.transaction(work),
 *   query: (sql, params, tx) => (tx ?? client).rows(sql, params),
 * };
 */
export interface SqlDatabase<Transaction = unknown> {
  /**
   * Calls `work` once in a new transaction. Commits if `work` resolves, and rolls back if it rejects. The returned
   * promise must reject unless the COMMIT succeeded.
   *
   * `@Tx()` injects the `tx` that is passed to `work`. That object must refuse statements before the ROLLBACK is sent,
   * or a late statement would be committed on its own. A connection must not be reused if its COMMIT or ROLLBACK was
   * not confirmed, if a statement timed out in the client, or if it is read-only.
   */
  transaction<T>(work: (tx: Transaction) => Promise<T>): Promise<T>;
  /**
   * Runs one statement with the parameters `$1`, `$2`, ..., and returns its rows as objects. It must run in `tx` if
   * that is set. Every parameter is a string, and every column is text or null.
   */
  query(sql: string, params: string[], tx?: Transaction): Promise<unknown[]>;
  /** Listens on a channel until the returned function is called. Without this method, the tables are only polled. */
  listen?(channel: string, listener: SqlListener): Promise<() => unknown>;
  /** How many connections the client may open. Default 10. */
  readonly poolSize?: number;
  /**
   * @internal Set to the same function as `transaction` if that rejects for an aborted or ended transaction, where a
   * plain COMMIT fails silently. It is not a boolean, because that would stay true in
   * `{ ...pgDatabase(pool), transaction }`.
   */
  readonly verifyingTransaction?: unknown;
  /** @internal Registers a callback for errors that do not belong to a statement. */
  onError?(report: (error: Error) => void): void;
  /** @internal Returns true if `client` is what the application uses in place of `tx` outside a transaction. */
  isOn?(client: unknown): boolean;
  /** @internal The hosts of `@nestjs-cls/transactional` that use the adapter's transactions. */
  readonly clsHosts?: readonly object[];
}

/** @internal */
export function isAdapter(value: unknown): value is SqlDatabase {
  return (
    isObject(value) &&
    typeof value.transaction === 'function' &&
    typeof value.query === 'function' &&
    // TypeORM's and PGlite's own objects have both methods too.
    !('driver' in value || 'exec' in value)
  );
}

/** @internal A statement that fails unless a transaction is open and not aborted. */
export const ASSERT_TRANSACTION = 'savepoint njs_check';

/** @internal The code has asked for something that would commit outside the transaction, and a retry would ask again. */
export class LeavesTransaction extends NonRetryableError {}

/** @internal */
export function transactionEnded(): Error {
  return new Error('The transaction has ended. Await all work on `tx` before the handler returns.');
}

/** @internal */
export function releaseRefused(): Error {
  return new Error('Do not release `tx`: the transport does, once the transaction has ended.');
}

/**
 * @internal Returns an error with PostgreSQL's code for "no transaction", for cases where the database cannot be asked.
 */
export function notATransaction(): Error {
  return Object.assign(new Error('This is not a transaction'), { code: '25P01' });
}

/**
 * @internal Returns the object to run a statement on. `client` itself is refused as `tx`, because the statement could
 * wait for the caller's own transaction.
 */
export function targetOf<Client extends object, Tx extends object>(client: Client, tx: Tx | undefined): Client | Tx {
  if (tx && ((tx as object) === client || !('query' in tx))) throw notATransaction();
  return tx ?? client;
}
