import { types } from 'node:util';
import * as check from '../../util/check.js';
import type { Duration } from '../../util/duration.js';
import type { Codec } from '../delivery/codec.js';
import type { Backoff } from '../retries/backoff-policy.js';
import { MAX_RETRY_DELAY } from '../retries/backoff.js';

/** When and how often a failed message is retried. */
export interface RetryOptions {
  /** The number of failed attempts after which the message goes to the dead-letter queue. Default 5. */
  attempts?: number;
  /** The delays between attempts. Default: exponential backoff of about 1s, 3s, 9s, 27s. */
  backoff?: Backoff;
  /** The number of worker crashes after which a poison message goes to the dead-letter queue. Default 3. */
  maxCrashes?: number;
}

/** @internal */
export type StartAt = 'first' | 'new' | number | Date;

/** @internal The handler options that the core reads. `JetStreamHandlerOptions` documents them. */
export interface RouteOptions {
  durable?: string;
  stream?: string;
  bind?: boolean;
  startAt?: StartAt;
  concurrency?: number;
  prefetch?: number;
  maxAckPending?: number;
  ackWait?: Duration;
  timeout?: Duration;
  retry?: RetryOptions;
  codec?: Codec;
}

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

/** @internal The checks of the core's options that `defaults` can also set. */
export const routeFields = {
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
};
