import { type Delivery, type DeliveryInterceptor, HAND_BACK, type Outcome } from '../delivery/delivery.js';
import { DecodeError } from '../delivery/json.js';
import { InvalidPayload, isNonRetryable } from '../errors.js';
import { type Clock, systemClock } from '../../util/clock.js';
import { clamp, DAY, type Duration, toMillis } from '../../util/duration.js';
import { timeoutError, toError } from '../../util/error-text.js';
import { type Backoff, delayAfter } from './backoff-policy.js';
import { requestedRetry } from './requested-retry.js';

/** @internal */
export const DEFAULT_ATTEMPTS = 5;
/** @internal The longest retry delay. Attempt records are kept a little longer than this. */
export const MAX_RETRY_DELAY = 30 * DAY;
/** The shortest delay of a retry that uses no attempt, because no limit on attempts would end a busy loop. */
const MIN_FREE_DELAY = 100;

/** @internal Returns a retry that uses no attempt. */
export function withoutAttempt(error: Error, delay: number): Outcome {
  return { kind: 'retry', delay: clamp(delay, MIN_FREE_DELAY, MAX_RETRY_DELAY), error, spendAttempt: false };
}

/** Options of {@link BackoffInterceptor}. */
export interface BackoffOptions {
  /** The number of failed attempts after which the message is given up. Default 5. */
  attempts?: number | undefined;
  /** The delays between attempts. Default: exponential backoff with jitter. */
  backoff?: Backoff | undefined;
  /** Aborts the delivery's signal after this long. */
  timeout?: Duration | undefined;
  /** Is called when a `backoff` function fails, in which case the default delay is used. It must not throw. */
  onError: (error: Error, delivery: Delivery) => void;
  /** @internal Is called for each failure, in the failure's async context. */
  onFailure?: (delivery: Delivery) => void;
  /** @internal Is called when the `timeout` passes. */
  onTimeout?: (delivery: Delivery, timeout: number) => void;
  /** @internal Returns true if the server will never redeliver the message. */
  isLastDelivery?: (delivery: Delivery) => boolean;
  /** @internal After this signal aborts, a failure is blamed on the shutdown and uses no attempt. */
  shutdownExpired?: AbortSignal;
  /** @internal */
  clock?: Clock;
}

/** Turns an error into a delayed retry, or into a dead letter when no attempt is left. Every handler has one. */
export class BackoffInterceptor implements DeliveryInterceptor {
  private readonly timeout: number | undefined;

  constructor(private readonly options: BackoffOptions) {
    this.timeout = options.timeout === undefined ? undefined : toMillis(options.timeout);
  }

  /**
   * Never rejects. A timeout only aborts the signal: the work is still awaited, and a late success counts as a success.
   */
  intercept(delivery: Delivery, next: () => Promise<Outcome>): Promise<Outcome> {
    const cancelTimeout = this.timeout === undefined ? undefined : this.startTimeout(delivery, this.timeout);
    const outcome = promiseOf(next).catch((error: unknown) => this.decide(delivery, toError(error)));
    return cancelTimeout ? outcome.finally(cancelTimeout) : outcome;
  }

  /** @internal */
  decide(delivery: Delivery, error: Error): Outcome {
    const { attempts = DEFAULT_ATTEMPTS, isLastDelivery, shutdownExpired } = this.options;
    this.options.onFailure?.(delivery);
    if (error instanceof InvalidPayload) return { kind: 'terminate', reason: 'invalid', error };
    if (isNonRetryable(error)) {
      return {
        kind: 'terminate',
        reason: error instanceof DecodeError ? 'undecodable' : 'non-retryable',
        error,
      };
    }
    if (shutdownExpired?.aborted) return HAND_BACK;
    const requested = requestedRetry(error);
    const isFree = requested?.spendAttempt === false;
    if ((delivery.attempt >= attempts && !isFree) || isLastDelivery?.(delivery)) {
      return { kind: 'terminate', reason: 'exhausted', error };
    }
    if (isFree) return withoutAttempt(error, requested.delay);
    return { kind: 'retry', delay: Math.min(requested?.delay ?? this.delay(delivery, error), MAX_RETRY_DELAY), error };
  }

  private delay(delivery: Delivery, error: Error): number {
    try {
      return delayAfter(this.options.backoff ?? {}, delivery.attempt, error);
    } catch (thrown) {
      this.options.onError(toError(thrown), delivery);
      return delayAfter({}, delivery.attempt, error);
    }
  }

  private startTimeout(delivery: Delivery, timeout: number): () => void {
    return (this.options.clock ?? systemClock).after(timeout, () => {
      this.options.onTimeout?.(delivery, timeout);
      delivery.abort(timeoutError(timeout));
    });
  }
}

/** Turns a synchronous throw into a rejection. An async function would do the same, at several times the cost. */
function promiseOf(work: () => Promise<Outcome>): Promise<Outcome> {
  try {
    return Promise.resolve(work());
  } catch (error) {
    return Promise.reject(toError(error));
  }
}
