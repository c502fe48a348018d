import type { NodeConnectionOptions } from '@nats-io/transport-node';
import type { NewStream } from '../broker/broker.js';
import type { Codec } from '../core/delivery/codec.js';
import { refuseIfAny } from '../core/errors.js';
import type { DeadLetterLimits, JetStreamHandlerOptions, JetStreamModuleOptions } from './types.js';
import * as check from '../util/check.js';
import { DAY, toMillis } from '../util/duration.js';
import { checkDefaults } from './handler-options.js';
import { patternFields, type PatternSettings, toPatternSettings } from '../features/requests/options.js';
import { checkStreams, toStreamConfig } from './stream-options.js';

/** The module's options, checked and with their defaults. */
export interface Settings extends PatternSettings {
  readonly service: string;
  /** A function, so that the credentials are not printed with an object that holds the settings. */
  readonly connectionOptions: () => NodeConnectionOptions;
  readonly streams: readonly NewStream[];
  readonly defaults: JetStreamHandlerOptions;
  readonly codec: Codec | undefined;
  readonly consume: boolean;
  readonly publishTimeout: number;
  readonly shutdownTimeout: number;
  readonly deadLetters: DeadLetterLimits | undefined;
  readonly telemetry: boolean;
  readonly logging: JetStreamModuleOptions['logging'];
  readonly onError: JetStreamModuleOptions['onError'];
}

const text = check.isUnseen('a string', (value) => typeof value === 'string');
const millis = check.wholeNumber(0);

// The client ignores an option that it does not know, so `url` for `servers` would connect to localhost.
const connectionFields: Record<keyof NodeConnectionOptions, check.Check> = {
  servers: check.isUnseen('an address or a list of addresses', (value) =>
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
  service: check.is(
    "a name such as 'billing', of at most 64 letters, digits, '-' and '_'",
    (value) => typeof value === 'string' && /^[\w-]{1,64}$/.test(value),
  ),
  connection: check.object(connectionFields),
  streams: checkStreams,
  defaults: checkDefaults,
  codec: check.codec,
  consume: check.boolean,
  publishTimeout: check.duration(1),
  shutdownTimeout: check.duration(),
  deadLetters: check.object({
    maxAge: check.duration(1000, 3650 * DAY),
    maxBytes: check.wholeNumber(1),
    maxMessages: check.wholeNumber(1),
  }),
  telemetry: check.boolean,
  logging: check.object({ onRetry: check.callable, onDeadLetter: check.callable }),
  onError: check.callable,
  ...patternFields,
};

export function toSettings(options: JetStreamModuleOptions): Settings {
  const problems = check.object(fields, ['service'])(options, '');
  if (check.isObject(options) && 'name' in options)
    problems.push('In forRootAsync, `name` stands beside `useFactory`.');
  refuseIfAny(problems.map((problem) => `JetStreamModule: ${problem}`));
  return {
    service: options.service,
    connectionOptions: () => options.connection ?? {},
    streams: (options.streams ?? []).map(toStreamConfig),
    defaults: { ...options.defaults, codec: options.defaults?.codec ?? options.codec },
    codec: options.codec,
    consume: options.consume ?? true,
    publishTimeout: toMillis(options.publishTimeout ?? '30s'),
    shutdownTimeout: toMillis(options.shutdownTimeout ?? '25s'),
    deadLetters: options.deadLetters,
    telemetry: options.telemetry ?? true,
    logging: options.logging,
    onError: options.onError,
    ...toPatternSettings(options),
  };
}
