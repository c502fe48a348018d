import type { NodeConnectionOptions } from '@nats-io/transport-node';
import { checkAddress, type JetStreamAddress } from '../broker/address.js';
import { DEFAULT_MAX_BUFFERED_BYTES } from '../core/budget/byte-budget.js';
import { checkInternalStreams, type InternalStreamOptions } from '../core/config/internal-streams.js';
import { implementing, type InstanceOrProvider } from '../core/config/option-rules.js';
import type { Settings } from '../core/config/settings.js';
import type { JetStreamStreamOptions } from '../core/config/stream-options.js';
import type { Codec } from '../core/delivery/codec.js';
import { refuseIfAny } from '../core/errors.js';
import type { JetStreamErrorInfo, LoggingOptions } from '../core/logging/hooks.js';
import { checkContracts, type Contract, type MessageContract } from '../features/contracts/contract.js';
import { checkDeadLetterLimits, type DeadLetterLimits } from '../features/dead-letters/options.js';
import type { PublishInterceptor } from '../features/publishing/interceptors.js';
import { checkPropagateHeaders } from '../features/publishing/propagation.js';
import * as check from '../util/check.js';
import { type Duration, toMillis } from '../util/duration.js';
import { checkDefaults, type JetStreamHandlerOptions } from './handler-options.js';
import {
  patternFields,
  type PatternOptions,
  type PatternSettings,
  toPatternSettings,
} from '../features/requests/options.js';
import { checkStreams, toStreamConfig } from './stream-options.js';

/** Options of `JetStreamModule`. */
export interface JetStreamModuleOptions extends PatternOptions {
  /**
   * The service's name, used in the names of its consumers, buckets and dead-letter queue. Letters, digits, `-` and
   * `_`.
   */
  service: string;
  /** The NATS client's own options. Default: `127.0.0.1:4222`, reconnecting forever. */
  connection?: NodeConnectionOptions;
  /**
   * `'wait'`, the default, fails the start unless NATS is reachable and has all that the handlers need. With
   * `'background'` the application starts at once, and its handlers start when they can.
   */
  connect?: 'wait' | 'background';
  /** The JetStream that holds the service's streams, if it is in another domain or account. */
  jetstream?: JetStreamAddress;
  /** Streams to create or update at start. */
  streams?: readonly JetStreamStreamOptions[];
  /** The size, storage, replicas and placement of the library's own streams and buckets. */
  internalStreams?: InternalStreamOptions;
  /**
   * `'apply'`, the default, creates and updates streams and consumers. `'verify'` changes nothing, and fails with one
   * error that lists all that is missing or different.
   */
  provision?: 'apply' | 'verify';
  /** Default options for every handler. */
  defaults?: Omit<JetStreamHandlerOptions, 'durable' | 'connection'>;
  /** The codec of the handlers and publishes that have no `codec` of their own. Default JSON. */
  codec?: Codec;
  /** The contracts that the service publishes, for its AsyncAPI document and its printed permissions. */
  sends?: readonly MessageContract[];
  /** Set `false` to run no handlers in this process, as in a script or an HTTP-only deployment. */
  consume?: boolean;
  /** How long a publish is retried before it fails. Default `'30s'`. */
  publishTimeout?: Duration;
  /** The headers of a message that are copied to everything that its handler publishes or requests. */
  propagateHeaders?: readonly string[];
  /** Steps around every publish, outbox write and request, outermost first. */
  publishInterceptors?: readonly InstanceOrProvider<PublishInterceptor>[];
  /** How long running handlers have to finish in a graceful shutdown. Default `'25s'`. */
  shutdownTimeout?: Duration;
  /**
   * The most bytes of messages that all handlers of this connection hold or have requested, together. Default 32 MiB.
   */
  maxBufferedBytes?: number;
  /** Limits of the service's dead-letter queue. By default there are none. */
  deadLetters?: DeadLetterLimits;
  /** Set `false` to record no OpenTelemetry spans or metrics, even if an SDK is registered. */
  telemetry?: boolean;
  /** Replaces the log lines of retries and dead letters. Default: Nest's logger. */
  logging?: LoggingOptions;
  /** Is called with errors that happen outside handlers, and is never awaited. Default: the errors are logged. */
  onError?: (error: Error, info: JetStreamErrorInfo) => unknown;
}

/** @internal The module's options, checked and with their defaults. */
export interface ModuleSettings extends Settings, PatternSettings {
  /** This is a function, so that printing the settings does not print the credentials. */
  readonly connectionOptions: () => NodeConnectionOptions;
  readonly jetstream: JetStreamAddress | undefined;
  readonly provision: 'apply' | 'verify';
  readonly defaults: JetStreamHandlerOptions;
  readonly sends: readonly Contract[];
  readonly consume: boolean;
  readonly publishTimeout: number;
  readonly propagateHeaders: readonly string[];
  readonly publishInterceptors: readonly InstanceOrProvider<PublishInterceptor>[];
  readonly deadLetters: DeadLetterLimits | undefined;
  readonly telemetry: boolean;
}

const text = check.isSecret('a string', (value) => typeof value === 'string');
const millis = check.wholeNumber(0);

// The names are checked because the client ignores unknown options: `url` instead of `servers` would connect to
// localhost.
const connectionFields: Record<keyof NodeConnectionOptions, check.Check> = {
  servers: check.isSecret('an address or a list of addresses', (value) =>
    [value].flat().every((server) => typeof server === 'string' && server !== ''),
  ),
  port: check.wholeNumber(1),
  name: text,
  user: text,
  pass: text,
  token: text,
  authenticator: check.anything,
  tls: check.anything,
  inboxPrefix: text,
  timeout: millis,
  pingInterval: millis,
  maxPingOut: check.wholeNumber(1),
  reconnect: check.boolean,
  maxReconnectAttempts: check.wholeNumber(-1),
  reconnectTimeWait: millis,
  reconnectJitter: millis,
  reconnectJitterTLS: millis,
  reconnectDelayHandler: check.callable,
  reconnectToServer: check.callable,
  waitOnFirstConnect: check.boolean,
  ignoreAuthErrorAbort: check.boolean,
  ignoreClusterUpdates: check.boolean,
  noAsyncTraces: check.boolean,
  noEcho: check.boolean,
  noRandomize: check.boolean,
  resolve: check.boolean,
  pedantic: check.boolean,
  verbose: check.boolean,
  debug: check.boolean,
};

const fields: Record<keyof JetStreamModuleOptions, check.Check> = {
  service: check.is("a name such as 'billing', of at most 64 letters, digits, '-' and '_'", check.isServiceName),
  connection: check.object(connectionFields),
  connect: check.oneOf('wait', 'background'),
  jetstream: checkAddress,
  streams: checkStreams,
  internalStreams: checkInternalStreams,
  provision: check.oneOf('apply', 'verify'),
  defaults: checkDefaults,
  codec: check.codec,
  sends: checkContracts,
  consume: check.boolean,
  publishTimeout: check.duration(1),
  propagateHeaders: checkPropagateHeaders,
  publishInterceptors: check.listOf(implementing('intercept')),
  shutdownTimeout: check.duration(),
  maxBufferedBytes: check.is(
    'a number of bytes from 65536, such as 64 * 1024 * 1024',
    (value) => Number.isSafeInteger(value) && (value as number) >= 65_536,
  ),
  deadLetters: checkDeadLetterLimits,
  telemetry: check.boolean,
  logging: check.object({ onRetry: check.callable, onDeadLetter: check.callable }),
  onError: check.callable,
  ...patternFields,
};

/** @internal */
export function toSettings(options: JetStreamModuleOptions): ModuleSettings {
  const problems = check.object(fields, ['service'])(options, '');
  if (check.isObject(options) && 'name' in options) problems.push('In forRootAsync, put `name` next to `useFactory`.');
  refuseIfAny(problems.map((problem) => `JetStreamModule: ${problem}`));
  return {
    service: options.service,
    connectionOptions: () => options.connection ?? {},
    connect: options.connect ?? 'wait',
    jetstream: options.jetstream,
    streams: (options.streams ?? []).map(toStreamConfig),
    internalStreams: options.internalStreams ?? {},
    provision: options.provision ?? 'apply',
    defaults: { ...options.defaults, codec: options.defaults?.codec ?? options.codec },
    codec: options.codec,
    sends: (options.sends ?? []) as readonly Contract[],
    consume: options.consume ?? true,
    publishTimeout: toMillis(options.publishTimeout ?? '30s'),
    propagateHeaders: options.propagateHeaders ?? [],
    publishInterceptors: options.publishInterceptors ?? [],
    shutdownTimeout: toMillis(options.shutdownTimeout ?? '25s'),
    maxBufferedBytes: options.maxBufferedBytes ?? DEFAULT_MAX_BUFFERED_BYTES,
    deadLetters: options.deadLetters,
    telemetry: options.telemetry ?? true,
    logging: options.logging,
    onError: options.onError,
    ...toPatternSettings(options),
  };
}
