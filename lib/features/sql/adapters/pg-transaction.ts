import { ASSERT_TRANSACTION, notATransaction, releaseRefused, transactionEnded } from '../database.js';
import { BorrowedConnection } from './borrowed-connection.js';
import type { PgClientLike } from './driver-types.js';

type Callback = (error: Error | null | undefined, result?: unknown) => void;

/** It has the same command tag as a ROLLBACK of the whole transaction. */
const ROLLBACK_TO_SAVEPOINT = /\brollback\s+(?:(?:work|transaction)\s+)?to\b/i;

/** @internal One transaction on a client of a node-postgres pool. */
export class PgTransaction {
  /** What users' code is given. The client goes on to serve other transactions, in which a late query must not end up. */
  readonly tx: PgClientLike;
  private readonly connection: BorrowedConnection;
  private isOpen = true;
  /** Set if a statement on `tx` rolled the transaction back. A BEGIN after it would make another that looks the same. */
  private isRolledBack = false;

  constructor(private readonly client: PgClientLike) {
    this.connection = new BorrowedConnection(client);
    client.on('error', this.onError);
    const query = (...args: unknown[]): unknown => this.queryOfUser(args);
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

  /** Never rejects. If it fails, `release` destroys the connection, which rolls back too. */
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

  /** The next statement fails with this error. */
  private readonly onError = (error: Error): void => void this.connection.close(error);

  private async send(sql: string): Promise<void> {
    if (this.connection.doubt) throw this.connection.doubt;
    try {
      await this.client.query(sql);
    } catch (error) {
      this.connection.failed(error);
      throw error;
    }
  }

  /** Takes every form of pg's `query`: with a promise, with a callback, or with a cursor that is returned as it is. */
  private queryOfUser(args: unknown[]): unknown {
    const last = args.at(-1);
    const callback = typeof last === 'function' ? (last as Callback) : undefined;
    const refusal = this.refusal();
    if (refusal) return callback ? process.nextTick(callback, refusal) : Promise.reject(refusal);

    const [statement] = args;
    if (callback) {
      const watched: Callback = (error, result) => {
        if (error) this.connection.failed(error);
        else this.answered(statement, result);
        callback(error, result);
      };
      args[args.length - 1] = watched;
    }
    const answer = this.client.query(...(args as [string]));
    if (answer === statement || typeof answer?.then !== 'function') return answer;
    return answer.then(
      (result) => this.answered(statement, result),
      (error: unknown) => {
        this.connection.failed(error);
        throw error;
      },
    );
  }

  /** After a ROLLBACK, each further statement would commit on its own. */
  private refusal(): Error | undefined {
    if (!this.isOpen) return transactionEnded();
    return this.isRolledBack ? notATransaction() : this.connection.doubt;
  }

  private answered(statement: unknown, result: unknown): unknown {
    for (const each of (Array.isArray(result) ? result : [result]) as ({ command?: string } | undefined)[]) {
      if (each?.command === 'ROLLBACK' && !ROLLBACK_TO_SAVEPOINT.test(textOf(statement))) this.isRolledBack = true;
    }
    return result;
  }
}

function refuseRelease(): never {
  throw releaseRefused();
}

function textOf(statement: unknown): string {
  return typeof statement === 'string' ? statement : (statement as { text: string }).text;
}
