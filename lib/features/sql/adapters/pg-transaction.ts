import { ASSERT_TRANSACTION, notATransaction, releaseRefused, transactionEnded } from '../database.js';
import { BorrowedConnection } from './borrowed-connection.js';
import type { PgClientLike } from './driver-types.js';
import { ROLLBACK_TO_SAVEPOINT } from './rollback-text.js';

type Callback = (error: Error | null | undefined, result?: unknown) => void;

/** @internal One transaction on a client of a node-postgres pool. */
export class PgTransaction {
  /**
   * The client for users' code. It refuses late queries, which could otherwise run in the client's next transaction.
   */
  readonly tx: PgClientLike;
  private readonly connection: BorrowedConnection;
  private isOpen = true;
  /**
   * True if a statement on `tx` rolled back. It is tracked because a later BEGIN would make the transaction look open.
   */
  private isRolledBack = false;

  constructor(private readonly client: PgClientLike) {
    this.connection = new BorrowedConnection(client);
    client.on('error', this.onError);
    const query = (...args: unknown[]): unknown => this.runUserQuery(args);
    this.tx = new Proxy(client, {
      get: (target, key): unknown =>
        key === 'query' ? query : key === 'release' ? refuseRelease : Reflect.get(target, key),
    });
  }

  async begin(): Promise<void> {
    await this.connection.begin(() => this.send('begin'));
  }

  async commit(): Promise<void> {
    this.isOpen = false;
    if (this.isRolledBack) throw notATransaction();
    await this.send(`${ASSERT_TRANSACTION}; commit`);
    this.connection.ended();
  }

  /** Never rejects. If the ROLLBACK fails, `release` destroys the connection, which also rolls back. */
  async rollBack(): Promise<void> {
    this.isOpen = false;
    await this.send('rollback').then(
      () => this.connection.ended(),
      () => {},
    );
  }

  release(): void {
    const { isReusable } = this.connection;
    this.client.release(!isReusable);
    if (isReusable) this.client.off('error', this.onError);
  }

  /** Handles a connection error. The next statement fails with it. */
  private readonly onError = (error: Error): void => void this.connection.close(error);

  private send(sql: string): Promise<unknown> {
    return this.connection.send(() => this.client.query(sql));
  }

  /**
   * Supports every form of pg's `query`: with a promise, with a callback, or with a cursor that is returned unchanged.
   */
  private runUserQuery(args: unknown[]): unknown {
    const last = args.at(-1);
    const callback = typeof last === 'function' ? (last as Callback) : undefined;
    const refusal = this.refusal();
    if (refusal) return callback ? process.nextTick(callback, refusal) : Promise.reject(refusal);

    const [statement] = args;
    if (callback) {
      const watched: Callback = (error, result) => {
        if (error) this.connection.failed(error);
        else this.detectRollback(statement, result);
        callback(error, result);
      };
      args[args.length - 1] = watched;
    }
    const answer = this.client.query(...(args as [string]));
    if (answer === statement || typeof answer?.then !== 'function') return answer;
    return answer.then(
      (result) => this.detectRollback(statement, result),
      (error: unknown) => {
        this.connection.failed(error);
        throw error;
      },
    );
  }

  /** Returns why no statement may run, if so. After a ROLLBACK, each further statement would commit on its own. */
  private refusal(): Error | undefined {
    if (!this.isOpen) return transactionEnded();
    return this.isRolledBack ? notATransaction() : this.connection.closeReason;
  }

  private detectRollback(statement: unknown, result: unknown): unknown {
    for (const each of (Array.isArray(result) ? result : [result]) as ({ command?: string } | undefined)[]) {
      if (each?.command === 'ROLLBACK' && !ROLLBACK_TO_SAVEPOINT.test(textOf(statement))) this.isRolledBack = true;
    }
    return result;
  }
}

function refuseRelease(): never {
  throw releaseRefused();
}

/** @internal Returns the SQL of a statement in either of pg's forms. */
export function textOf(statement: unknown): string {
  return typeof statement === 'string' ? statement : (statement as { text: string }).text;
}
