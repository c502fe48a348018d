import { isObject } from '../../../util/check.js';
import { SqlState } from '../sql-state.js';
import type { PgClientLike } from './driver-types.js';

/** pg throws these if it cannot convert a parameter or a column. They do not harm the connection. */
const CONVERSION_ERRORS: unknown[] = ['TypeError', 'SyntaxError', 'RangeError'];

/** @internal More methods of a pooled client, which some versions of pg's types leave out. */
export interface Connection {
  /** Optional, because `PgClientLike` does not require it and a wrapper of a client may lack it. */
  end?(): unknown;
  on(event: 'notice', listener: (notice: { code?: string }) => void): unknown;
  off(event: 'notice', listener: (notice: { code?: string }) => void): unknown;
}

/**
 * @internal Watches a pooled node-postgres connection during one transaction, and decides whether the pool may reuse
 * it. The pool may reuse only a connection that is known to be idle and able to write.
 */
export class BorrowedConnection {
  /** Why the connection was closed. It is closed when there is no way to know what the server has run on it. */
  closeReason: Error | undefined;
  private isIdle = true;
  private isReadOnly = false;
  private readonly client: Connection;

  constructor(client: PgClientLike | Connection) {
    this.client = client as unknown as Connection;
  }

  get isReusable(): boolean {
    return this.isIdle && !this.isReadOnly && !this.closeReason;
  }

  /**
   * Sends the BEGIN, and rejects if other code returned the connection to the pool with a transaction still open.
   * PostgreSQL only warns about the second BEGIN, and our COMMIT would then commit that code's unfinished work.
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
    throw this.close(new Error('The pool provided a connection on which other code had left a transaction open'));
  }

  /** Sends a statement unless the connection is closed, and records the driver's error. */
  async send<T>(statement: () => Promise<T>): Promise<T> {
    if (this.closeReason) throw this.closeReason;
    try {
      return await statement();
    } catch (error) {
      this.failed(error);
      throw error;
    }
  }

  /** Records that other code has sent the BEGIN. */
  began(): void {
    this.isIdle = false;
  }

  /** Records that the server has confirmed a COMMIT or a ROLLBACK. */
  ended(): void {
    this.isIdle = true;
  }

  /**
   * Records the driver's error for a statement. An error that did not come from the server, such as `query_timeout`,
   * closes the connection: the statement may still be running or may never have been sent, and the same can happen to a
   * ROLLBACK.
   */
  failed(error: unknown): void {
    const isKnown = isObject(error) && ('severity' in error || CONVERSION_ERRORS.includes(error.name));
    if (!isKnown) this.close(error as Error);
    else if (error.code === SqlState.readOnly) this.isReadOnly = true;
  }

  /** Closes the connection. The server rolls back, queued statements fail, and the pool drops it on release. */
  close(reason: Error): Error {
    if (this.closeReason) return this.closeReason;
    this.closeReason = reason;
    void this.client.end?.();
    return reason;
  }
}
