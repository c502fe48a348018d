import { type Delivery, type DeliveryInterceptor, HAND_BACK, type Outcome } from '../delivery/delivery.js';
import { DecodeError } from '../delivery/json.js';
import { isNonRetryable, isRetryAfter } from '../errors.js';
import { type Clock, systemClock } from '../../util/clock.js';
import { DAY, type Duration, toMillis } from '../../util/duration.js';
import { timeoutError, toError } from '../../util/error-text.js';
import { type Backoff, delayAfter } from './backoff-policy.js';

/** @internal A message's attempts are remembered for a little longer than this. */
export const MAX_RETRY_DELAY = 30 * DAY;

/** Options of {@link BackoffInterceptor}. */
export interface BackoffOptions {
  /** How often the handler may fail. Default 5. */
  attempts?: number | undefined;
  /** Default: exponential with jitter. */
  backoff?: Backoff | undefined;
  /** Aborts the delivery's signal after this long. */
  timeout?: Duration | undefined;
  /** Told when a `backoff` function fails; the default delay is used then. Must not throw. */
  onError: (error: Error, delivery: Delivery) => void;
  /** @internal Told of each failure, in its async context. */
  onFailure?: (delivery: Delivery) => void;
  /** @internal Told when the `timeout` fires. */
  onTimeout?: (delivery: Delivery, timeout: number) => void;
  /** @internal Whether the server will never deliver the message again. */
  isLastDelivery?: (delivery: Delivery) => boolean;
  /** @internal Once it has aborted, a failure is the shutdown's doing and not the message's. */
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

  /** Never rejects. A timeout only aborts the signal: the work is awaited, and a late success is a success. */
  intercept(delivery: Delivery, next: () => Promise<Outcome>): Promise<Outcome> {
    const cancelTimeout = this.timeout === undefined ? undefined : this.startTimeout(delivery, this.timeout);
    const outcome = promiseOf(next).catch((error: unknown) => this.decide(delivery, toError(error)));
    return cancelTimeout ? outcome.finally(cancelTimeout) : outcome;
  }

  /** @internal */
  decide(delivery: Delivery, error: Error): Outcome {
    const { attempts = 5, isLastDelivery, shutdownExpired } = this.options;
    this.options.onFailure?.(delivery);
    if (isNonRetryable(error)) {
      return {
        kind: 'terminate',
        reason: error instanceof DecodeError ? 'undecodable' : 'non-retryable',
        error,
      };
    }
    if (shutdownExpired?.aborted) return HAND_BACK;
    if (delivery.attempt >= attempts || isLastDelivery?.(delivery)) {
      return { kind: 'terminate', reason: 'exhausted', error };
    }
    return { kind: 'retry', delay: Math.min(this.delay(delivery, error), MAX_RETRY_DELAY), error };
  }

  private delay(delivery: Delivery, error: Error): number {
    if (isRetryAfter(error)) return error.delay;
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

/** An async function would do the same, at several times the cost. */
function promiseOf(work: () => Promise<Outcome>): Promise<Outcome> {
  try {
    return Promise.resolve(work());
  } catch (error) {
    return Promise.reject(toError(error));
  }
}
