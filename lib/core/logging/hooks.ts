import type { DeadLetterReason } from '../delivery/delivery.js';

/** Where an error that is given to `onError` came from. */
export interface JetStreamErrorInfo {
  /** The part of the transport that met it. `hook` is code of yours that the transport called. */
  source:
    | 'connection'
    | 'consumer'
    | 'ack'
    | 'attempts'
    | 'dead-letter'
    | 'idempotency'
    | 'rate-limit'
    | 'ordering'
    | 'sourcing'
    | 'database'
    | 'inbox'
    | 'outbox'
    | 'request'
    | 'client'
    | 'hook'
    | 'shutdown';
  /** The consumer's name, if it concerns one. */
  consumer?: string;
  /** The message's subject, if it concerns one. */
  subject?: string;
  /** The message's stream sequence, if it concerns one. */
  sequence?: number;
}

/** The message on which a handler failed. */
export interface JetStreamFailureInfo {
  /** The handler, as `Controller.method`. */
  handler: string;
  /** The name of its consumer. */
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
 * Hooks that replace the transport's log lines. Each is called for every failure, in the async context in which the
 * handler failed, and is never awaited. It gets the error with all of its fields, which may hold credentials.
 *
 * @example
 * logging: { onRetry: (error, info) => logger.debug({ ...info, error: error.message }) }
 */
export interface LoggingOptions {
  /** An attempt failed, and the message runs again after `delay` milliseconds. */
  onRetry?: (error: Error, info: JetStreamFailureInfo & { delay: number }) => unknown;
  /** This process stored a dead letter. `deadLetterId` is the id that `JetStreamAdmin` and `dlq show` take. */
  onDeadLetter?: (
    error: Error,
    info: JetStreamFailureInfo & { reason: DeadLetterReason; deadLetterId: string | undefined },
  ) => unknown;
}
