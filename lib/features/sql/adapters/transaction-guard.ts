import { ASSERT_TRANSACTION, notATransaction, transactionEnded } from '../database.js';
import type { BorrowedConnection } from './borrowed-connection.js';
import { rollsBack } from './rollback-text.js';

const BEGIN = /^(begin|start transaction)\b/i;
const COMMIT = /^commit;?$/i;
const ANY_ROLLBACK = /^rollback\b/i;
const RELEASE = /^release\b/i;

/**
 * @internal Watches a transaction whose BEGIN, COMMIT and ROLLBACK a library sends, so that the library's hooks and
 * settings apply. By themselves, libraries report a COMMIT that rolled back as a success, and accept statements until
 * their ROLLBACK is answered. A statement from a branch of the handler that is still running would then commit alone.
 */
export class TransactionGuard {
  /** The library's hooks may also write in the states `starting` and `committing`. */
  private state: 'starting' | 'open' | 'rolled back' | 'committing' | 'ended' = 'starting';
  private isReleased = false;
  private begun: Promise<unknown> | undefined;

  /** @param sendOwn Sends the guard's own SQL on the connection. */
  constructor(
    private readonly connection: BorrowedConnection,
    private readonly sendOwn: (sql: string) => Promise<unknown>,
  ) {}

  /** Runs the application's work. The library must call this between its BEGIN and its COMMIT. */
  async run<T>(work: () => Promise<T>): Promise<T> {
    try {
      // Knex goes on after a BEGIN that failed.
      await this.begun;
      this.state = 'open';
      const result = await work();
      this.state = 'committing';
      return result;
    } catch (error) {
      this.state = 'ended';
      throw error;
    }
  }

  /** Records that the connection returns to the pool, so that even a ROLLBACK could hit another transaction. */
  release(): void {
    this.isReleased = true;
  }

  /** Throws if no statement may start. It is for a cursor, which does not go through `send`. */
  assertOpen(): void {
    if (this.isReleased || this.state === 'ended') throw transactionEnded();
    if (this.state === 'rolled back') throw notATransaction();
  }

  /** Decides about one of the library's statements, which `send` sends unchanged. */
  send(sql: string, send: () => Promise<unknown>): Promise<unknown> {
    const { state } = this;
    if (this.isReleased) return Promise.reject(transactionEnded());
    if (state === 'starting' && BEGIN.test(sql)) return (this.begun = this.connection.begin(send));
    if (state === 'rolled back') return Promise.reject(notATransaction());
    // The handler may send a ROLLBACK, and TypeORM sends one if a nested transaction could not start.
    if (state === 'open' && rollsBack(sql)) this.state = 'rolled back';
    if (state === 'starting' || state === 'open') return send();
    // If a nested transaction was left open, the library would roll back only that one.
    if (ANY_ROLLBACK.test(sql)) return this.end('ROLLBACK');
    if (state === 'ended' || RELEASE.test(sql)) return Promise.reject(transactionEnded());
    return COMMIT.test(sql) ? this.commit() : send();
  }

  private async commit(): Promise<unknown> {
    try {
      // A hook may have caught an SQL error, after which a bare COMMIT would silently roll back.
      return await this.end(`${ASSERT_TRANSACTION}; COMMIT`);
    } catch (error) {
      // Prisma and Knex send no ROLLBACK after a failed COMMIT. If this one fails too, the connection is not reused.
      await Promise.allSettled([this.end('ROLLBACK')]);
      throw error;
    }
  }

  private async end(sql: string): Promise<unknown> {
    this.state = 'ended';
    const result = await this.sendOwn(sql);
    this.connection.ended();
    return result;
  }
}
