import type { DeadLetterReason } from '../../core/delivery/delivery.js';
import type { StoredError } from '../../util/error-text.js';

/**
 * Where a message is, for one handler.
 *
 * - `undelivered`: no worker has received it yet.
 * - `running`: a worker holds it. It runs, or waits for its turn.
 * - `retrying`: it has failed, and will run again.
 * - `scheduled`: it is a timer or a delayed message that is not due yet.
 * - `parked`: its key is parked, and waits for an operator.
 * - `dead-letter`: the handler gave it up.
 * - `settled`: it was acked, skipped or discarded.
 * - `unknown`: the server cannot tell. `detail` says why.
 */
export type TraceState =
  'undelivered' | 'running' | 'retrying' | 'scheduled' | 'parked' | 'dead-letter' | 'settled' | 'unknown';

/** What has become of a message in one handler. */
export interface TracedHandler {
  /** The handler's service. */
  service: string;
  /** The handler's consumer. */
  consumer: string;
  /** The handler's class and method. It is missing if an earlier release started the handler. */
  handler?: string;
  /** Where the message is. */
  state: TraceState;
  /** A sentence that explains the state, where there is more to say. It never contains a key or an error's text. */
  detail?: string;
  /** The number of attempts that have failed. */
  attempts?: number;
  /** The last error. */
  error?: StoredError;
  /** When the next attempt is due, if the message is retrying. */
  nextTryAt?: Date;
  /** Why the message was given up, if it is a dead letter or parked. */
  reason?: DeadLetterReason;
  /** The id of its dead letter, if it is a dead letter or parked. */
  deadLetter?: string;
  /** Its ordering key or group, if it waits in a backlog. */
  key?: string;
}

/** A message, without its payload, and what each handler has done with it. */
export interface TracedMessage {
  /** The message's subject. */
  subject: string;
  /** The stream that holds it, or held it. */
  stream: string;
  /** Its sequence in that stream. */
  sequence: number;
  /** The id that it was published with, or `null` if it has none. */
  id: string | null;
  /** When the stream stored it, or copied it for an ordered handler if only that time is left. */
  storedAt: Date;
  /** Set if the stream no longer has it, and it was found in a dead letter, a redrive, a backlog or a partition stream. */
  isRemoved?: boolean;
  /** When it is due, if it is a timer or a delayed message that still waits. */
  dueAt?: Date;
  /** The name of that timer, if it has one. */
  timer?: string;
  /** One entry for each handler that reads the subject. It is empty if there is none. */
  handlers: TracedHandler[];
}

/** Options of `JetStreamAdmin.trace()`. */
export interface TraceQuery {
  /** Only the handlers of this service. Default: those of all services. */
  service?: string | undefined;
  /** Only messages that were stored at or after this time. */
  since?: Date | undefined;
  /** The `next` of the previous page. */
  after?: string | undefined;
  /** The maximum number of messages on the page, up to 200. Default 20. */
  limit?: number | undefined;
}

/** One page of `JetStreamAdmin.trace()`. */
export interface TracePage {
  /** The matching messages: each stream's, oldest first, and then the timers and those that have left their stream. */
  messages: TracedMessage[];
  /** The `after` of the next page, or `null` on the last. Even an empty page can have a next one. */
  next: string | null;
  /** What could not be searched and why, or which subject may have been meant. */
  notes: string[];
}
