import { types } from 'node:util';
import { MAX_RETRY_DELAY } from '../core/retries/backoff.js';
import type { IdempotencyOptions, JetStreamHandlerOptions } from './types.js';
import * as check from '../util/check.js';
import { DAY } from '../util/duration.js';
import type { SubjectPattern } from '../util/subject.js';
import { combinationProblems } from './combinations.js';
import { checkOrdered, orderedProblems } from '../features/ordering/options.js';

const delay = check.duration(0, MAX_RETRY_DELAY);

const exponential = check.object({
  initial: delay,
  max: delay,
  factor: check.is('a number of at least 1', (value) => typeof value === 'number' && value >= 1),
  jitter: check.is('a number from 0 to 1', (value) => typeof value === 'number' && value >= 0 && value <= 1),
});

const backoff: check.Check = (value, path) => {
  if (check.isObject(value)) return exponential(value, path);
  if (Array.isArray(value) && value.length > 0) return check.listOf(delay)(value, path);
  const forms = "a list such as ['1s', '10s'], { initial, factor, max, jitter }, or a function";
  return check.is(forms, () => typeof value === 'function')(value, path);
};

function implementing(method: string): check.Check {
  return check.isUnseen(`an object with the method ${method}(), or the class of such a provider`, (value) => {
    const instance: unknown = typeof value === 'function' ? value.prototype : value;
    return typeof value === 'function'
      ? instance !== undefined
      : check.isObject(instance) && typeof instance[method] === 'function';
  });
}

function falseOr(other: check.Check): check.Check {
  return (value, path) => (value === false ? [] : other(value, path));
}

const idempotency = check.object({
  key: check.callable,
  ttl: check.duration(100, 3650 * DAY),
  store: implementing('claim'),
});

const sharedFields: Record<Exclude<keyof JetStreamHandlerOptions, 'durable' | 'connection'>, check.Check> = {
  stream: check.natsName,
  bind: check.boolean,
  startAt: check.is("'first', 'new', a stream sequence from 1, or a Date", (value) =>
    types.isDate(value)
      ? !Number.isNaN(value.getTime())
      : value === 'first' || value === 'new' || (Number.isSafeInteger(value) && (value as number) >= 1),
  ),
  concurrency: check.wholeNumber(1),
  prefetch: check.wholeNumber(0),
  maxAckPending: check.wholeNumber(1),
  ackWait: check.duration(100),
  timeout: check.duration(1),
  retry: check.object({
    attempts: (value, path) => (value === Infinity ? [] : check.wholeNumber(1)(value, path)),
    backoff,
    maxCrashes: check.wholeNumber(1),
  }),
  idempotency: (value, path) =>
    check.isObject(value)
      ? idempotency(value, path)
      : check.is('true, false or { key, ttl, store }', () => typeof value === 'boolean')(value, path),
  ordered: falseOr(checkOrdered),
  batch: falseOr(check.object({ size: check.wholeNumber(1), wait: check.duration(1) }, ['size', 'wait'])),
  broadcast: check.boolean,
  rateLimit: falseOr(check.object({ max: check.wholeNumber(1), per: check.duration(10) }, ['max', 'per'])),
  transactional: check.is("true, false or 'staged'", (value) => typeof value === 'boolean' || value === 'staged'),
  codec: check.codec,
  interceptors: check.listOf(implementing('intercept')),
};

export const checkDefaults = check.object(sharedFields);
const checkFields = check.object({ durable: check.natsName, connection: check.natsName, ...sharedFields });

export function handlerProblems(
  options: JetStreamHandlerOptions,
  defaults: JetStreamHandlerOptions,
  pattern: SubjectPattern | undefined,
): string[] {
  const problems = checkFields(options, '');
  if (problems.length > 0) return problems;
  const merged = mergeOptions(defaults, options);
  const { bind = false, ordered } = merged;
  problems.push(...combinationProblems(merged));
  if (ordered && pattern) problems.push(...orderedProblems(ordered, pattern, bind));
  if (!bind) return problems;
  if (!options.durable) problems.push('`bind` needs `durable`, the name of the existing consumer.');
  for (const option of ['startAt', 'ackWait', 'maxAckPending'] as const) {
    if (options[option] !== undefined) {
      problems.push(
        `\`${option}\` has no effect with \`bind\`, which changes nothing. Set it on the consumer instead.`,
      );
    }
  }
  return problems;
}

export type MergedOptions = Omit<JetStreamHandlerOptions, 'idempotency'> & {
  idempotency: IdempotencyOptions | undefined;
};

/** `retry` and `idempotency` merge field by field, and the default interceptors go around the handler's own. */
export function mergeOptions(defaults: JetStreamHandlerOptions, options: JetStreamHandlerOptions): MergedOptions {
  const fields = ({ idempotency }: JetStreamHandlerOptions): IdempotencyOptions =>
    typeof idempotency === 'object' ? check.withoutUndefined(idempotency) : {};
  return {
    ...defaults,
    ...check.withoutUndefined(options),
    // No value says 'none', so a broadcast does not inherit it.
    startAt: options.startAt ?? ((options.broadcast ?? defaults.broadcast) ? undefined : defaults.startAt),
    retry: { ...defaults.retry, ...check.withoutUndefined(options.retry) },
    idempotency:
      (options.idempotency ?? defaults.idempotency) ? { ...fields(defaults), ...fields(options) } : undefined,
    interceptors: [...(defaults.interceptors ?? []), ...(options.interceptors ?? [])],
  };
}
