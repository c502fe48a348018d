import { isObject } from '../../../util/check.js';
import { SqlState } from '../sql-state.js';
import type { PgClientLike } from './driver-types.js';

/** pg fails with these if it cannot convert a parameter or a column, and the connection is then as sound as before. */
const CONVERSION_ERRORS: unknown[] = ['TypeError', 'SyntaxError', 'RangeError'];

/** What a pooled client also has, though not in every version of pg's types. */
interface Connection {
  /** `PgClientLike` does not ask for it, so a wrapper of a client may lack it. */
  end?(): unknown;
  on(event: 'notice', listener: (notice: { code?: string }) => void): unknown;
  off(event: 'notice', listener: (notice: { code?: string }) => void): unknown;
}

/**
 * @internal Watches a pooled node-postgres connection during one transaction, and decides whether the pool may lend it again.
 * Only a connection that is known to be idle and able to write may.
 */
export class BorrowedConnection {
  /** Set once the connection was closed because nobody can tell what the server has run on it. */
  doubt: Error | undefined;
  private isIdle = true;
  private isReadOnly = false;
  private readonly client: Connection;

  constructor(client: PgClientLike) {
    this.client = client as unknown as Connection;
  }

  get isReusable(): boolean {
    return this.isIdle && !this.isReadOnly && !this.doubt;
  }

  /**
   * Rejects if other code had returned the connection to the pool with its transaction open. PostgreSQL only warns of
   * the second BEGIN, and our COMMIT would then commit that code's unfinished work.
   */
  async begin<T>(send: () => Promise<T>): Promise<T> {
    let wasInTransaction = false;
    const onNotice = ({ code }: { code?: string }): void => {
      wasInTransaction ||= code === SqlState.activeTransaction;
    };
    this.isIdle = false;
    this.client.on('notice', onNotice);
    try {
      const result = await send();
      if (!wasInTransaction) return result;
    } finally {
      this.client.off('notice', onNotice);
    }
    throw this.close(new Error('The pool lent a connection on which other code had left a transaction open'));
  }

  /** Other code has sent the BEGIN. */
  began(): void {
    this.isIdle = false;
  }

  /** The server has confirmed a COMMIT or a ROLLBACK. */
  ended(): void {
    this.isIdle = true;
  }

  /**
   * Takes note of the driver's error for a statement. If the server did not send it, as with `query_timeout`, the statement
   * may still be running or may never have been sent, and the same can happen to a ROLLBACK.
   */
  failed(error: unknown): void {
    const isKnown = isObject(error) && ('severity' in error || CONVERSION_ERRORS.includes(error.name));
    if (!isKnown) this.close(error as Error);
    else if (error.code === SqlState.readOnly) this.isReadOnly = true;
  }

  /** The server rolls back, statements that are still queued fail, and the pool drops the connection when it gets it back. */
  close(reason: Error): Error {
    if (!this.doubt) void this.client.end?.();
    return (this.doubt ??= reason);
  }
}
