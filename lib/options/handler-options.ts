import { implementing, type InstanceOrProvider, type OptionRules } from '../core/config/option-rules.js';
import { type RetryOptions, routeFields } from '../core/config/route-options.js';
import type { Codec } from '../core/delivery/codec.js';
import type { DeliveryInterceptor } from '../core/delivery/delivery.js';
import { batchRules } from '../features/batches/options.js';
import { broadcastRules } from '../features/broadcast/options.js';
import { type CircuitBreakerOptions, circuitBreakerRules } from '../features/circuit-breaker/options.js';
import type { Contract } from '../features/contracts/contract.js';
import { messagesRules } from '../features/contracts/options.js';
import { type GroupOptions, groupRules } from '../features/groups/options.js';
import { type IdempotencyOptions, idempotencyRules } from '../features/idempotency/options.js';
import { type OrderedOptions, orderedRules } from '../features/ordering/options.js';
import { rateLimitRules } from '../features/rate-limit/options.js';
import { transactionalRules } from '../features/sql/transactional.js';
import * as check from '../util/check.js';
import type { Duration } from '../util/duration.js';
import type { SubjectPattern } from '../util/subject.js';

/** Options of `@JetStreamHandler`. */
export interface JetStreamHandlerOptions {
  /** The consumer's name, used as given. Default: derived from the service and the subject. */
  durable?: string;
  /** The `name` of the connection that the handler reads from. Default: the connection with no name. */
  connection?: string;
  /** The stream that the handler reads. Default: the stream that holds the subject. */
  stream?: string;
  /** Uses the existing consumer named by `durable` as it is, and never creates or changes it. */
  bind?: boolean;
  /** Where the consumer starts when it is created. Default `'first'`. */
  startAt?: 'first' | 'new' | number | Date;
  /**
   * The maximum number of handler calls that run at once in one process. Default 32, or 4 with `batch`. With
   * `transactional`, it is at most the SQL module's `maxTransactions`, which is also the default without `batch`.
   */
  concurrency?: number;
  /**
   * The maximum number of messages that a worker holds but has not started. Only a fast handler reaches it. Default
   * 2,000, or 4,000 with `ordered` or `group`, or 64 with `transactional: 'staged'`.
   */
  prefetch?: number;
  /** The server's limit on unsettled messages, including those that wait for a retry. Default 20,000. */
  maxAckPending?: number;
  /**
   * How soon the server redelivers the messages of a dead worker. It does not limit how long a job runs. Default
   * `'30s'`.
   */
  ackWait?: Duration;
  /**
   * Aborts `ctx.signal` after this long. The message is held until the handler returns, and a late success counts as a
   * success.
   */
  timeout?: Duration;
  /** When and how often a failed message is retried. */
  retry?: RetryOptions;
  /**
   * Makes the handler an idempotent consumer: it runs once for each message id, or for each key of your own. Default
   * off.
   */
  idempotency?: boolean | IdempotencyOptions;
  /** Runs each key's messages one at a time and in order, across all workers. Default off. */
  ordered?: OrderedOptions | false;
  /**
   * Runs the handler in a database transaction that commits once for each message (a transactional inbox). With
   * `batch`, the messages of one call share a transaction. With `'staged'`, messages are first moved into a table, and
   * handled from there. It needs `JetStreamSqlModule`. Default off.
   */
  transactional?: boolean | 'staged';
  /**
   * Calls the handler with an array of up to `size` payloads, at most `wait` after the first one arrived. Default off.
   */
  batch?: { size: number; wait: Duration } | false;
  /** Delivers to every running instance each message that is published while it runs (fan-out). Default off. */
  broadcast?: boolean;
  /** Starts at most `max` messages in any period of `per`, across all instances. Default off. */
  rateLimit?: { max: number; per: Duration } | false;
  /** Limits each key by itself, across all instances, and serves the keys in turn. Default off. */
  group?: GroupOptions | false;
  /**
   * Stops pulling after several messages have failed in a row, and probes with one message at a time until one succeeds.
   * Default off.
   */
  circuitBreaker?: boolean | CircuitBreakerOptions;
  /** The codec that decodes the payload. Default: the module's `codec`. */
  codec?: Codec;
  /** Delivery interceptors, outermost first. They run around the handler and Nest's pipeline. */
  interceptors?: readonly InstanceOrProvider<DeliveryInterceptor>[];
}

const FEATURE_RULES = {
  idempotency: idempotencyRules,
  ordered: orderedRules,
  batch: batchRules,
  broadcast: broadcastRules,
  rateLimit: rateLimitRules,
  group: groupRules,
  circuitBreaker: circuitBreakerRules,
  transactional: transactionalRules,
};
type FeatureOption = keyof typeof FEATURE_RULES;
const featureRules = Object.entries(FEATURE_RULES) as [FeatureOption, OptionRules<MergedOptions>][];

const sharedFields: Record<Exclude<keyof JetStreamHandlerOptions, 'durable' | 'connection'>, check.Check> = {
  ...routeFields,
  ...(Object.fromEntries(featureRules.map(([name, rules]) => [name, rules.check])) as Record<
    FeatureOption,
    check.Check
  >),
  codec: check.codec,
  interceptors: check.listOf(implementing('intercept')),
};

/** @internal */
export const checkDefaults = check.object(sharedFields);
const checkFields = check.object({
  durable: check.natsName,
  connection: check.natsName,
  messages: messagesRules.check,
  ...sharedFields,
});

/** @internal A handler's own options. `messages` is typed by the decorator, and `defaults` cannot have it. */
export type DeclaredOptions = JetStreamHandlerOptions & { messages?: readonly Contract[] | undefined };

/** @internal Returns a sentence for each mistake in a handler's options. `pattern` is missing if its subject is invalid. */
export function handlerProblems(
  options: DeclaredOptions,
  defaults: JetStreamHandlerOptions,
  pattern: SubjectPattern | undefined,
): string[] {
  const problems = checkFields(options, '');
  if (problems.length > 0) return problems;
  const merged = mergeOptions(defaults, options);
  const used = featureRules.filter(([name]) => merged[name]);
  return [
    ...used.flatMap(([name, rules]) => conflictProblems(name, rules, merged)),
    ...used.flatMap(([, rules]) => rules.problems?.(merged, pattern) ?? []),
    ...messagesRules.problems!(merged, pattern),
    ...(merged.bind ? bindProblems(options) : []),
  ];
}

function conflictProblems(
  name: string,
  { conflicts = {} }: OptionRules<MergedOptions>,
  options: MergedOptions,
): string[] {
  return Object.entries(conflicts)
    .filter(([other]) => options[other as keyof MergedOptions])
    .map(
      ([other, why]) =>
        `\`${name}\` cannot be combined with \`${other}\`, as ${why}. Remove one, or if it comes from \`defaults\`, set it to false here.`,
    );
}

function bindProblems(options: JetStreamHandlerOptions): string[] {
  const ignored = (['startAt', 'ackWait', 'maxAckPending'] as const).filter((name) => options[name] !== undefined);
  return [
    ...(options.durable ? [] : ['`bind` needs `durable`, the name of the existing consumer.']),
    ...ignored.map(
      (name) => `\`${name}\` has no effect with \`bind\`, which changes nothing. Set it on the consumer instead.`,
    ),
  ];
}

/** @internal */
export type MergedOptions = Omit<DeclaredOptions, 'idempotency'> & {
  idempotency: IdempotencyOptions | undefined;
};

/** @internal `retry` and `idempotency` merge field by field, and the default interceptors go around the handler's own. */
export function mergeOptions(defaults: JetStreamHandlerOptions, options: DeclaredOptions): MergedOptions {
  const fields = ({ idempotency }: JetStreamHandlerOptions): IdempotencyOptions =>
    typeof idempotency === 'object' ? check.withoutUndefined(idempotency) : {};
  return {
    ...defaults,
    ...check.withoutUndefined(options),
    // A broadcast handler does not inherit `startAt`, because no value of that option could turn it off.
    startAt: options.startAt ?? ((options.broadcast ?? defaults.broadcast) ? undefined : defaults.startAt),
    retry: { ...defaults.retry, ...check.withoutUndefined(options.retry) },
    idempotency:
      (options.idempotency ?? defaults.idempotency) ? { ...fields(defaults), ...fields(options) } : undefined,
    interceptors: [...(defaults.interceptors ?? []), ...(options.interceptors ?? [])],
  };
}
