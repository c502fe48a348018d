import type { MessageHeaders } from '../../broker/headers.js';
import type { DeadLetterReason } from '../../core/delivery/delivery.js';
import type { StoredError } from '../../util/error-text.js';

/** A message that a handler gave up on, with all that is needed to understand it and to run it again. */
export interface DeadLetter {
  /** Names this letter, and is the cursor for `after`. */
  id: string;
  /** The consumer whose handler gave up. */
  consumer: string;
  /** The original subject. */
  subject: string;
  /** The original headers. */
  headers: MessageHeaders;
  /** The original bytes. */
  data: Uint8Array;
  /** Why it was given up. */
  reason: DeadLetterReason;
  /** The error that ended it. */
  error: StoredError;
  /** The number of the attempt that ended it. */
  attempts: number;
  /** The stream that held the original. */
  stream: string;
  /** The original's sequence in that stream. */
  sequence: number;
  /** When the letter was written. */
  failedAt: Date;
  /** The ordering key, if the letter is one of a parked key's. */
  key?: string;
}
