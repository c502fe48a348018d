import { bodyOf, fieldOf, tryTo } from '../../util/thrown-value.js';
import { isNonRetryable, isRetryAfter } from '../errors.js';

/** The codes with which `@nestjs/resilience` and `@nestjs/idempotency` refuse to start a call. */
const CODES = ['CIRCUIT_OPEN', 'IDEMPOTENCY_KEY_IN_USE'] as const;
const DEFAULT_DELAY = 1000;
/** An `RpcException` can wrap an `HttpException`, whose body has the code. */
const MAX_WRAPPERS = 2;

/** The retry that an error asks for. */
export interface RequestedRetry {
  readonly delay: number;
  readonly spendAttempt: boolean;
  readonly code?: (typeof CODES)[number];
}

/**
 * Returns the retry that a `RetryAfter`, or an error of Nest's reliability packages, asks for. Those errors are
 * recognised by their shape, because the packages are not dependencies, and an error that was sent as JSON has no class.
 */
export function requestedRetry(error: unknown): RequestedRetry | undefined {
  // A `RetryAfter` from an older copy of this package has no `spendAttempt`.
  if (isRetryAfter(error)) return { delay: error.delay, spendAttempt: error.spendAttempt !== false };
  if (isNonRetryable(error)) return undefined;
  const layers = [error];
  while (layers.length <= MAX_WRAPPERS) layers.push(contentOf(layers.at(-1)));
  const code = CODES.find((each) => layers.some((layer) => fieldOf(layer, 'code') === each));
  if (!code) return undefined;
  const seconds = layers.map(secondsIn).find((each) => each !== undefined);
  return { delay: seconds === undefined ? DEFAULT_DELAY : Math.ceil(seconds * 1000), spendAttempt: false, code };
}

/** Returns the body of a Nest exception, or the thrown plain object that `toError` has kept as the cause. */
function contentOf(value: unknown): unknown {
  const cause = fieldOf(value, 'cause');
  const code = fieldOf(value, 'code');
  const isCopy = code !== undefined && code === fieldOf(cause, 'code');
  return bodyOf(value) ?? (isCopy ? cause : undefined);
}

/** The number can be text, as it is in a `Retry-After` header. */
function secondsIn(value: unknown): number | undefined {
  const seconds = tryTo(() => Number(fieldOf(value, 'retryAfter'))) ?? NaN;
  return seconds > 0 && seconds < Infinity ? seconds : undefined;
}
