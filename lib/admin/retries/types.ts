import type { StoredError } from '../../util/error-text.js';

/** A message that has failed, and will run again. */
export interface WaitingRetry {
  /** The consumer whose handler failed. */
  consumer: string;
  /** The stream that holds the message. */
  stream: string;
  /** The message's sequence in that stream. */
  sequence: number;
  /** The message's subject, or `null` if it cannot be read. */
  subject: string | null;
  /** The number of attempts that have failed. */
  attempts: number;
  /** The last error. */
  error: StoredError;
  /** When the next attempt is due, or `null` if that is not known. If the time has passed, it runs or waits for a slot. */
  nextTryAt: Date | null;
}

/** Which retries to list. */
export interface RetryQuery {
  /** Only those of this consumer. */
  consumer?: string | undefined;
  /** The `next` of the previous page. */
  after?: string | undefined;
  /** The maximum number of retries on the page, up to 1,000. Default 100. */
  limit?: number | undefined;
}

/** One page of `JetStreamAdmin.listRetries()`. */
export interface RetryPage {
  /** The retries, in the order of their last changes. Those of staged handlers come last, by consumer and sequence. */
  retries: WaitingRetry[];
  /**
   * The consumers whose retries this process cannot see: broadcasts, and staged handlers if it has no database. The
   * field is missing if there are none.
   */
  unlisted?: string[];
  /** The `after` of the next page, or `null` on the last. Even an empty page can have a next one. */
  next: string | null;
}
