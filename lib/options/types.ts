import type { StreamConfig, StreamSource } from '@nats-io/jetstream';
import type { NodeConnectionOptions } from '@nats-io/transport-node';
import type { PatternOptions } from '../features/requests/options.js';
import type { Codec } from '../core/delivery/codec.js';
import type { DeadLetterReason, DeliveryInterceptor } from '../core/delivery/delivery.js';
import type { Backoff } from '../core/retries/backoff-policy.js';
import type { JetStreamContext } from '../nest/context.js';
import type { IdempotencyStore } from '../features/idempotency/store.js';
import type { Duration } from '../util/duration.js';

/** An object, or the class of a singleton provider of the application. */
export type InstanceOrProvider<T> = T | (abstract new (...args: never[]) => T);

/** When and how often a failed message is tried again. */
export interface RetryOptions {
  /** How often the handler may fail before the message is a dead letter. Default 5. */
  attempts?: number;
  /** The delays between attempts. Default: about 1s, 3s, 9s, 27s. */
  backoff?: Backoff;
  /** How often the message may take its worker down before it is a dead letter. Default 3. */
  maxCrashes?: number;
}

/** What counts as the same work, and where and for how long that is remembered. */
export interface IdempotencyOptions {
  /** Default: the message id. It gets the decoded payload before any pipe has seen it; annotate it with your type. */
  key?(this: void, payload: unknown, context: JetStreamContext): string;
  /** Default `'1d'`. */
  ttl?: Duration;
  /** Default: a NATS key-value bucket of the service. */
  store?: InstanceOrProvider<IdempotencyStore>;
}

/** How a handler's messages are kept in order. */
export interface OrderedOptions {
  /**
   * Messages with one key run one at a time, in order. It is the name of a subject parameter, a list of them, or a
   * function of the payload and the context; with a function, one worker runs all keys.
   */
  key: string | readonly string[] | KeyFunction;
  /** How many parts the keys are split into, and so the most workers that can share them. Default 16. */
  partitions?: number;
  /**
   * `false` reads your stream itself, with one active worker and the others standing by. By default the server keeps a
   * partitioned copy of the stream, so that all workers share the keys.
   */
  copy?: boolean;
  /** Order by the `version` that publishers give, and not by arrival. */
  versioned?: boolean | VersionedOptions;
  /** When a message is given up, `'park'` (the default) holds its key until a redrive, and `'skip'` goes on. */
  onExhausted?: 'park' | 'skip';
}

/** Returns a message's key. It is taken from a method, whose parameters are compared loosely, so that the payload can be annotated with any type. */
export type KeyFunction = NonNullable<IdempotencyOptions['key']>;

/** How versions are followed. */
export interface VersionedOptions {
  /** A key's first version. Default 1. */
  first?: number;
  /** How long a missing version is waited for. Default `'30s'`. */
  gapTimeout?: Duration;
  /** After that, `'park'` (the default) holds the key until a redrive, and `'skip'` goes on without the version. */
  onGap?: 'park' | 'skip';
}

/** Options of `@JetStreamHandler`. */
export interface JetStreamHandlerOptions {
  /** The consumer's name, used as given. Default: derived from the service and the subject. */
  durable?: string;
  /** The `name` of the connection that it reads from. Default: the one with no name. */
  connection?: string;
  /** Default: the stream that holds the subject. */
  stream?: string;
  /** Use the existing consumer `durable` as it is, and never create or change it. */
  bind?: boolean;
  /** Where the consumer starts when it is created. Default `'first'`. */
  startAt?: 'first' | 'new' | number | Date;
  /** Handlers running at once in one process. Default 32, and 4 with `batch`. */
  concurrency?: number;
  /** The most messages held unstarted. Fewer are, unless the handler is fast. Default 2,000. */
  prefetch?: number;
  /** The server's cap on unsettled messages, those waiting for a retry included. Default 20,000. */
  maxAckPending?: number;
  /** How soon a dead worker's messages come back. It is no limit on a job. Default `'30s'`. */
  ackWait?: Duration;
  /** Aborts `ctx.signal`. The message is held until the handler returns, and a late success is still a success. */
  timeout?: Duration;
  /** When and how often a failed message is tried again. */
  retry?: RetryOptions;
  /** Run the handler once for each message id, or for each key of your own. Default off. */
  idempotency?: boolean | IdempotencyOptions;
  /** Run each key's messages one at a time and in order, across all workers. Default off. */
  ordered?: OrderedOptions | false;
  /**
   * Run the handler in a database transaction that commits once for each message. With `'staged'`, messages are first
   * moved into a table, and handled from there. It needs `JetStreamSqlModule`. Default off.
   */
  transactional?: boolean | 'staged';
  /** Give the handler an array of up to `size` payloads, at the latest `wait` after the first came. Default off. */
  batch?: { size: number; wait: Duration } | false;
  /** Have every running instance handle every message that is published while it runs. Default off. */
  broadcast?: boolean;
  /** Start at most `max` messages in any period of `per`, across all instances. Default off. */
  rateLimit?: { max: number; per: Duration } | false;
  /** How the payload is read. Default: the module's `codec`. */
  codec?: Codec;
  /** Steps around the handler and Nest's pipeline, outermost first. */
  interceptors?: readonly InstanceOrProvider<DeliveryInterceptor>[];
}

/** The fields of a stream that hold a duration. */
export type DurationField = 'max_age' | 'duplicate_window' | 'subject_delete_marker_ttl';

/** The durable consumer that the module creates on an origin, with the source's filters and start position. */
export interface SourceConsumerOptions {
  /** Its name on the origin. Each copy needs a consumer of its own. */
  name: string;
  /** Where it pushes to. Default: derived from the copy, its domain, the origin and `name`. */
  deliver_subject?: string;
  /** The most messages on their way to the copy. Default 1,000. */
  max_ack_pending?: number;
  /** Where it starts when it is created, if the source has no start position. Default `'all'`. */
  deliver_policy?: 'all' | 'new' | 'last' | 'last_per_subject';
  /** `'original'` copies at the pace at which the origin stored. It applies when the consumer is created. */
  replay_policy?: 'instant' | 'original';
}

/** A source or a mirror: the NATS client's `StreamSource`. */
export interface JetStreamSourceOptions extends Omit<StreamSource, 'consumer'> {
  /** Copy through a consumer that the module creates, and not through the server's own. It needs nats-server 2.14. */
  consumer?: SourceConsumerOptions;
}

/** The NATS client's `StreamConfig`. Its durations also take strings such as `'7d'`; a number is nanoseconds. */
export type JetStreamStreamOptions = { name: string } & Partial<
  Omit<StreamConfig, DurationField | 'consumer_limits' | 'sources' | 'mirror'>
> & {
    [Field in DurationField]?: number | string;
  } & {
    consumer_limits?: { inactive_threshold?: number | string; max_ack_pending?: number };
    sources?: JetStreamSourceOptions[];
    mirror?: JetStreamSourceOptions;
  };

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

/** How many dead letters are kept. At a limit of size, new ones are refused and their messages stay where they are. */
export interface DeadLetterLimits {
  /** A letter is deleted at this age. Those of parked keys never are. */
  maxAge?: Duration;
  /** The most bytes of all letters together. */
  maxBytes?: number;
  /** The most letters. */
  maxMessages?: number;
}

/** Options of `JetStreamModule`. */
export interface JetStreamModuleOptions extends PatternOptions {
  /** Names this service's consumers, buckets and dead letters. Letters, digits, `-` and `_`. */
  service: string;
  /** The NATS client's own options. Default: `127.0.0.1:4222`, reconnecting for ever. */
  connection?: NodeConnectionOptions;
  /** Streams to create or update at start. */
  streams?: readonly JetStreamStreamOptions[];
  /** Options for every handler. */
  defaults?: Omit<JetStreamHandlerOptions, 'durable' | 'connection'>;
  /** How handlers read payloads and publishes write them, unless they have a `codec` of their own. Default JSON. */
  codec?: Codec;
  /** Set `false` to run no handlers in this process, as in a script or an HTTP-only deployment. */
  consume?: boolean;
  /** How long a publish is retried before it fails. Default `'30s'`. */
  publishTimeout?: Duration;
  /** How long running handlers get to finish at shutdown. Default `'25s'`. */
  shutdownTimeout?: Duration;
  /** Limits of the service's dead letters. By default there are none. */
  deadLetters?: DeadLetterLimits;
  /** Set `false` to make no OpenTelemetry spans and metrics, even where an SDK is registered. */
  telemetry?: boolean;
  /** Replaces the log lines of retries and dead letters. Default: Nest's logger. */
  logging?: LoggingOptions;
  /** Told of trouble outside handlers, which is logged when this is not given. It is never awaited. */
  onError?: (error: Error, info: JetStreamErrorInfo) => unknown;
}
