import type { Delivery, DeliveryInterceptor, Outcome } from './delivery.js';
import { DeliveryView } from './delivery-view.js';
import type { HeldMessage } from './held-message.js';
import { MessageState } from './message-state.js';
import type { Step } from './pipeline.js';
import { currentContext } from '../../util/async-context.js';
import { parseDuration } from '../../util/duration.js';
import { toError } from '../../util/error-text.js';
import { show } from '../../util/text.js';
import { MAX_RETRY_DELAY, withoutAttempt } from '../retries/backoff.js';

/** All of a message's interceptors get the same object, so that they can use it as a key. */
const VIEW = new MessageState<Delivery>('view');

/**
 * Wraps a user's interceptor, so that it cannot settle a message that is still running, or undo a success by throwing.
 */
export class UserInterceptor implements Step {
  constructor(
    private readonly inner: DeliveryInterceptor,
    private readonly decide: (delivery: Delivery, error: Error) => Outcome,
    private readonly onError: (error: Error, delivery: Delivery) => void,
  ) {}

  async intercept(delivery: HeldMessage, next: () => Promise<Outcome>): Promise<Outcome> {
    const runs: Promise<Outcome>[] = [];
    let ended = false;
    const guardedNext = (): Promise<Outcome> => {
      if (ended) return Promise.reject(new Error('An interceptor called next() after it had returned'));
      runs.push(next());
      return runs.at(-1)!;
    };
    const lastRun = async (): Promise<Outcome | undefined> => {
      ended = true;
      return (await Promise.all(runs)).at(-1);
    };

    try {
      const view = VIEW.get(delivery) ?? VIEW.set(delivery, new DeliveryView(delivery));
      const chosen = toOutcome(await this.inner.intercept(view, guardedNext));
      if (chosen.kind !== 'ack') delivery.context ??= currentContext();
      const last = await lastRun();
      if (chosen.kind !== 'retry' || !chosen.error || chosen.spendAttempt === false) return chosen;
      // An interceptor that only rebuilds the outcome, as to change its delay, must not make it use an attempt.
      if (last?.kind === 'retry' && last.error) {
        return last.spendAttempt === false ? withoutAttempt(chosen.error, chosen.delay) : chosen;
      }
      // A retry with an error uses an attempt, so there must be one left.
      const decided = this.decide(delivery, chosen.error);
      if (decided.kind !== 'retry') return decided;
      return decided.spendAttempt === false ? withoutAttempt(chosen.error, chosen.delay) : chosen;
    } catch (thrown) {
      const last = await lastRun();
      if (!last) return this.decide(delivery, toError(thrown));
      this.onError(toError(thrown), delivery);
      return last;
    }
  }
}

function toOutcome(value: Outcome | undefined): Outcome {
  if (value?.kind === 'ack') return value;
  if (value?.kind === 'terminate') {
    return { kind: 'terminate', reason: value.reason ?? 'non-retryable', error: toError(value.error) };
  }
  if (value?.kind === 'retry') {
    const delay = parseDuration(value.delay);
    if (delay !== undefined) {
      const retry = { kind: 'retry', delay: Math.min(delay, MAX_RETRY_DELAY) } as const;
      if (!value.error) return retry;
      const error = toError(value.error);
      return value.spendAttempt === false ? withoutAttempt(error, delay) : { ...retry, error };
    }
  }
  throw new TypeError(`An interceptor must return an outcome, such as that of next(), but it returned ${show(value)}`);
}
