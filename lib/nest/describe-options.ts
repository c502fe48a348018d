import { types } from 'node:util';
import type { ConsumerState } from '../broker/broker.js';
import { type Backoff, delayAfter } from '../core/retries/backoff-policy.js';
import { DEFAULT_ATTEMPTS } from '../core/retries/backoff.js';
import { DEFAULT_CONCURRENCY } from '../core/runtime/route.js';
import { DEFAULT_BATCHES_AT_ONCE } from '../features/batches/options.js';
import { settingsOf } from '../features/circuit-breaker/options.js';
import type { CronJob } from '../features/cron/options.js';
import type { Ordering } from '../features/ordering/options.js';
import type { MergedOptions } from '../options/handler-options.js';
import { isObject } from '../util/check.js';
import { type Duration, formatDuration, formatNanos, toMillis } from '../util/duration.js';
import { clip } from '../util/text.js';

const MAX_VALUE_LENGTH = 200;
const DURATIONS = new Set(['timeout', 'ttl', 'wait', 'per', 'probeAfter', 'gapTimeout']);
/** The number of delays by which exponential backoff is shown. */
const DELAYS_SHOWN = 4;

/** A handler's options as they were merged, with what its route made of them. */
export interface Described {
  readonly options: MergedOptions;
  readonly ordering: Omit<Ordering, 'key'> | undefined;
  readonly cron: CronJob | undefined;
}

/**
 * Returns the options in effect as flat text. Each option is named here, and a user's object is never read, because
 * a codec, a store or an interceptor can hold secrets. The consumer has the last word on what the server enforces.
 */
export function describeOptions(
  { options, ordering, cron }: Described,
  { config }: ConsumerState,
): Record<string, string> {
  const { batch, idempotency, ordered, group, retry } = options;
  const { partitions = 1, copy, versioned, onExhausted } = ordering ?? {};
  const maxDeliver = config.max_deliver ?? -1;
  const ackWindow = config.max_ack_pending === -1 ? 'unlimited' : config.max_ack_pending;
  const inEffect = {
    cron,
    concurrency: options.concurrency ?? (batch ? DEFAULT_BATCHES_AT_ONCE : DEFAULT_CONCURRENCY),
    timeout: options.timeout,
    ackWait: config.ack_wait && formatNanos(config.ack_wait),
    retry: {
      attempts: retry?.attempts ?? (maxDeliver > 0 ? maxDeliver : DEFAULT_ATTEMPTS),
      backoff: describeBackoff(retry?.backoff ?? {}),
      maxCrashes: retry?.maxCrashes,
    },
    transactional: options.transactional || undefined,
    idempotency: idempotency && {
      key: idempotency.key ?? 'message id',
      ttl: idempotency.ttl,
      store: idempotency.store && classOf(idempotency.store),
    },
    ordered: ordered ? { ...ordered, partitions, copy, versioned, onExhausted } : undefined,
    group: group ? { ...group, rateLimit: group.rateLimit || undefined, partitions, copy } : undefined,
    batch: batch || undefined,
    broadcast: options.broadcast || undefined,
    rateLimit: options.rateLimit || undefined,
    circuitBreaker: settingsOf({ options }),
    // The library sets these for a cron handler, which cannot have them.
    ...(!cron && {
      maxAckPending: partitions > 1 ? `${ackWindow} for each partition` : ackWindow,
      prefetch: options.prefetch,
      startAt: options.startAt,
      bind: options.bind || undefined,
      codec: options.codec && classOf(options.codec),
    }),
    interceptors: options.interceptors?.map(classOf),
    messages: options.messages?.map(({ template }) => template),
  };
  return Object.fromEntries(flatten(inEffect, ''));
}

function flatten(fields: object, prefix: string): [string, string][] {
  return Object.entries(fields).flatMap(([name, value]: [string, unknown]): [string, string][] => {
    if (value === undefined) return [];
    if (isObject(value) && !types.isDate(value)) return flatten(value, `${prefix}${name}.`);
    const text = DURATIONS.has(name) ? describeDuration(value as Duration) : describeValue(value);
    return text ? [[prefix + name, clip(text, MAX_VALUE_LENGTH)]] : [];
  });
}

function describeValue(value: unknown): string {
  if (typeof value === 'function') return 'function';
  if (Array.isArray(value)) return value.join(', ');
  return types.isDate(value) ? value.toISOString() : String(value);
}

function describeDuration(duration: Duration): string {
  return formatDuration(toMillis(duration));
}

function describeBackoff(backoff: Backoff): string {
  if (typeof backoff === 'function') return 'function';
  if (Array.isArray(backoff)) return backoff.map(describeDuration).join(', ');
  const after = (attempt: number): string => formatDuration(delayAfter(backoff, attempt, new Error(), () => 0));
  const first = Array.from({ length: DELAYS_SHOWN }, (_, index) => after(index + 1));
  return `about ${first.join(', ')}, and at most ${after(Number.MAX_SAFE_INTEGER)}`;
}

/** Names a provider, or an object by its class. */
function classOf(value: object): string {
  const name: unknown = (typeof value === 'function' ? value : value.constructor)?.name;
  return typeof name === 'string' && name !== '' && name !== 'Object' ? name : 'custom';
}
