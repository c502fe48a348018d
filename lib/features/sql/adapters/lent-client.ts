import { BorrowedConnection } from './borrowed-connection.js';
import type { PgClientLike } from './driver-types.js';
import { textOf } from './pg-transaction.js';
import { TransactionGuard } from './transaction-guard.js';

type Callback = (error: unknown, result?: unknown) => void;

/** @internal A pooled node-postgres client that is lent to a library for one transaction. */
export class LentClient {
  /** The client for the library. Its statements pass the guard, and its `release` destroys it if it is in doubt. */
  readonly guarded: PgClientLike;
  readonly guard: TransactionGuard;
  private readonly connection: BorrowedConnection;

  constructor(private readonly client: PgClientLike) {
    this.connection = new BorrowedConnection(client);
    this.guard = new TransactionGuard(this.connection, (sql) => this.connection.send(() => client.query(sql)));
    client.on('error', this.onError);
    this.guarded = new Proxy(client, {
      get: (target, key): unknown =>
        key === 'query' ? this.query : key === 'release' ? this.release : Reflect.get(target, key),
    });
  }

  readonly release = (): void => {
    const { isReusable } = this.connection;
    this.guard.release();
    this.client.release(!isReusable);
    if (isReusable) this.client.off('error', this.onError);
  };

  private readonly onError = (error: Error): void => void this.connection.close(error);

  /** Prisma calls pg's `query` for a promise, and Knex calls it with a callback or a cursor. */
  private readonly query = (...args: unknown[]): unknown => {
    const [statement] = args;
    const send = (): Promise<unknown> => this.client.query(...(args as [string]));
    const isCursor = typeof (statement as { submit?: unknown }).submit === 'function';
    if (isCursor) {
      this.guard.assertOpen();
      return send();
    }
    const callback = typeof args.at(-1) === 'function' ? (args.pop() as Callback) : undefined;
    const answer = this.guard.send(textOf(statement), () => this.connection.send(send));
    return callback ? void answer.then((result) => callback(null, result), callback) : answer;
  };
}
