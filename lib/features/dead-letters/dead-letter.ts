import type { MessageHeaders } from '../../broker/headers.js';
import type { DeadLetterReason } from '../../core/delivery/delivery.js';
import type { StoredError } from '../../util/error-text.js';

/** A message that a handler gave up on, with everything that is needed to understand the failure and to redrive it. */
export interface DeadLetter {
  /** The dead letter's id. It is also the cursor for `after`. */
  id: string;
  /** The consumer whose handler gave up. */
  consumer: string;
  /** The original subject. */
  subject: string;
  /** The original headers. */
  headers: MessageHeaders;
  /** The original bytes. */
  data: Uint8Array;
  /** Why the message was given up. */
  reason: DeadLetterReason;
  /** The error with which the message was given up. */
  error: StoredError;
  /** The number of the last attempt. */
  attempts: number;
  /** The stream that held the original message. */
  stream: string;
  /** The original message's sequence in that stream. */
  sequence: number;
  /** When the dead letter was written. */
  failedAt: Date;
  /** The ordering key, if the dead letter belongs to a parked key. */
  key?: string;
}
