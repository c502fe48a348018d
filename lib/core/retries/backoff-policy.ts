import { type Duration, toMillis } from '../../util/duration.js';

/**
 * Exponential backoff: each delay is a multiple of the one before. With the defaults, the delays are about 1s, 3s, 9s,
 * 27s, 81s, 243s, 5m, 5m, ...
 */
export interface ExponentialBackoff {
  /** The delay after the first failure. Default `'1s'`. */
  initial?: Duration;
  /** The multiplier from one delay to the next. Default 3. */
  factor?: number;
  /** The longest delay. Default `'5m'`, or `initial` if that is longer. */
  max?: Duration;
  /** The largest share by which a delay is randomly shortened, from 0 to 1. Default 0.2. */
  jitter?: number;
}

/**
 * The delays between attempts, in one of three forms: a list, whose last entry repeats; exponential backoff; or a
 * function of the attempt that just failed, counted from 1.
 */
export type Backoff = readonly Duration[] | ExponentialBackoff | ((attempt: number, error: Error) => Duration);

/** @internal Returns the milliseconds to wait after that attempt has failed. */
export function delayAfter(backoff: Backoff, attempt: number, error: Error, random = Math.random): number {
  if (typeof backoff === 'function') return toMillis(backoff(attempt, error));
  if (isList(backoff)) return toMillis(backoff[Math.min(attempt, backoff.length) - 1]!);
  const { factor = 3, jitter = 0.2 } = backoff;
  const initial = toMillis(backoff.initial ?? '1s');
  const max = toMillis(backoff.max ?? Math.max(initial, toMillis('5m')));
  const grown = initial === 0 ? 0 : initial * factor ** (attempt - 1);
  return Math.round(Math.min(grown, max) * (1 - jitter * random()));
}

function isList(backoff: Backoff): backoff is readonly Duration[] {
  return Array.isArray(backoff);
}
