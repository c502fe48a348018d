import type { DeadLetterReason } from '../delivery/delivery.js';

/** The origin of an error that is passed to `onError`. */
export interface JetStreamErrorInfo {
  /** The part of the transport in which the error happened. `hook` means your own code that the transport called. */
  source:
    | 'connection'
    | 'consumer'
    | 'ack'
    | 'attempts'
    | 'dead-letter'
    | 'idempotency'
    | 'rate-limit'
    | 'cron'
    | 'timers'
    | 'ordering'
    | 'sourcing'
    | 'database'
    | 'inbox'
    | 'outbox'
    | 'request'
    | 'client'
    | 'hook'
    | 'shutdown';
  /** The consumer's name, if the error concerns a consumer. */
  consumer?: string;
  /** The message's subject, if the error concerns a message. */
  subject?: string;
  /** The message's stream sequence, if the error concerns a message. */
  sequence?: number;
}

/** The message on which a handler failed. */
export interface JetStreamFailureInfo {
  /** The handler, as `Controller.method`. */
  handler: string;
  /** The name of the handler's consumer. */
  consumer: string;
  /** The message's subject. */
  subject: string;
  /** The message's id, as in `ctx.id`. */
  id: string;
  /** The stream that holds the message. */
  stream: string;
  /** The message's sequence in that stream. */
  sequence: number;
  /** The attempt that failed, counted from 1. */
  attempt: number;
  /** In an `ordered` handler, the message's key. */
  key?: string;
}

/**
 * Hooks that replace the transport's log lines. A hook is called for every failure, in the async context in which the
 * handler failed, and is never awaited. It gets the error with all of its fields, which may hold credentials.
 *
 * @example
 * logging: { onRetry: (error, info) => logger.debug({ ...info, error: error.message }) }
 */
export interface LoggingOptions {
  /** Is called when an attempt has failed, and the message will be retried after `delay` milliseconds. */
  onRetry?: (error: Error, info: JetStreamFailureInfo & { delay: number }) => unknown;
  /** Is called when this process has stored a dead letter. `JetStreamAdmin` and `dlq show` take the `deadLetterId`. */
  onDeadLetter?: (
    error: Error,
    info: JetStreamFailureInfo & { reason: DeadLetterReason; deadLetterId: string | undefined },
  ) => unknown;
}
