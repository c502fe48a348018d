import type { MergedOptions } from '../../options/handler-options.js';
import type { Ordering } from '../../features/ordering/options.js';
import type { Batch } from '../../features/batches/batcher.js';
import type { Delivery, DeliveryInterceptor, Outcome } from '../delivery/delivery.js';
import type { HeldMessage } from '../delivery/held-message.js';
import type { Step } from '../delivery/pipeline.js';
import { AttemptHistory, type AttemptRecords } from '../retries/attempt-history.js';
import { BackoffInterceptor } from '../retries/backoff.js';
import { IdempotencyInterceptor, type IdempotencyInterceptorOptions } from '../../features/idempotency/interceptor.js';
import { UserInterceptor } from '../delivery/user-interceptor.js';
import { currentContext } from '../../util/async-context.js';
import type { SubjectPattern } from '../../util/subject.js';
import { EpochStep } from './epoch.js';
import { tellTimeout } from '../logging/outcomes.js';
import type { Services } from './services.js';

export const DEFAULT_CONCURRENCY = 32;

/** One handler, in terms that know nothing of Nest. */
export interface Route {
  /** Names the handler in errors and logs. */
  readonly label: string;
  readonly consumer: string;
  readonly pattern: SubjectPattern;
  readonly options: Omit<MergedOptions, 'idempotency' | 'interceptors' | 'ordered'>;
  readonly idempotency: Partial<Pick<IdempotencyInterceptorOptions, 'key' | 'ttl' | 'store'>> | undefined;
  readonly ordering: Ordering | undefined;
  readonly interceptors: readonly DeliveryInterceptor[];
  /** Rejects when the handler fails. */
  readonly handle: (held: HeldMessage) => Promise<Outcome>;
  /** The same for a handler with `batch`. */
  readonly handleBatch: (batch: Batch) => Promise<Outcome>;
}

export type OrderedRoute = Route & { readonly ordering: Ordering };

/** What the steps need to know of the consumer, in milliseconds. */
export interface ConsumerLimits {
  readonly ackWait: number;
  readonly maxDeliver: number;
  readonly backoff?: readonly number[] | undefined;
  /** Where its attempts are counted, if not in the service's bucket. */
  readonly attempts?: AttemptRecords | undefined;
}

/** The steps that every kind of handler has. `history` takes no concurrency slot, and `inside` does. */
export function routeSteps(
  services: Services,
  route: Route,
  limits: ConsumerLimits,
  { afterWaits = [], beforeHandler = [] }: { afterWaits?: readonly Step[]; beforeHandler?: readonly Step[] } = {},
): { history: Step; inside: Step[]; close: () => void } {
  const { clock, notifier, shutdown, suspects } = services;
  const { batch, retry, timeout, transactional } = route.options;
  notifier.handlers.set(route.consumer, route.label);
  const countsDeliveries = (): boolean => limits.maxDeliver < Infinity;
  const history = new AttemptHistory({
    store: limits.attempts ?? services.attempts,
    maxCrashes: retry?.maxCrashes ?? 3,
    mustNotHandBack: countsDeliveries,
    onError: notifier.reporter('attempts'),
    suspects,
    shutdown,
    clock,
  });
  // A bound consumer's own `max_deliver` and `backoff` stand in for options that the handler leaves out.
  const backoff = new BackoffInterceptor({
    attempts: retry?.attempts ?? (countsDeliveries() ? limits.maxDeliver : undefined),
    backoff: retry?.backoff ?? limits.backoff,
    isLastDelivery: ({ deliveryCount }) => deliveryCount >= limits.maxDeliver,
    shutdownExpired: shutdown.expired,
    onError: notifier.reporter('hook'),
    onFailure: (delivery) => ((delivery as HeldMessage).context ??= currentContext()),
    onTimeout: (delivery, after) => tellTimeout(services, route, [delivery as HeldMessage], after),
    // A batch's calls are timed, and not the wait for them.
    timeout: batch ? undefined : timeout,
    clock,
  });
  const decide = (delivery: Delivery, error: Error): Outcome => backoff.decide(delivery, error);
  const users = route.interceptors.map((inner) => new UserInterceptor(inner, decide, notifier.reporter('hook')));
  const epoch = new EpochStep(services, route.consumer);
  const telemetry = services.telemetry ? [services.telemetry.step(route)] : [];
  const common = [...afterWaits, history.crashWatch, ...telemetry, ...users, backoff, ...beforeHandler];
  if (transactional) {
    // The inbox stands in for the idempotency store.
    const { turn, inbox } = services.database!.steps(route, countsDeliveries);
    return { history, inside: [epoch, turn, ...common, inbox], close: () => {} };
  }
  const idempotency =
    route.idempotency &&
    new IdempotencyInterceptor({
      ...route.idempotency,
      store: route.idempotency.store ?? services.idempotency,
      // So a dead worker's claim is free by the time that its message comes back.
      lease: limits.ackWait,
      waitsInPlace: countsDeliveries,
      draining: shutdown.draining,
      onError: notifier.reporter('idempotency'),
      clock,
    });
  return {
    history,
    inside: idempotency ? [epoch, ...common, idempotency] : common,
    close: () => idempotency?.close(),
  };
}
