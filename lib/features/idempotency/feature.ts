import type { Context } from '../../core/context.js';
import type { HeldMessage } from '../../core/delivery/held-message.js';
import type { Needs } from '../../core/needs/needs.js';
import { ownStreamNeeds } from '../../core/needs/own-stream-needs.js';
import type { PlacedRoute } from '../../core/runtime/consumer-kind.js';
import { EpochStep } from '../../core/runtime/epoch.js';
import type { Feature, PipelinePart } from '../../core/runtime/feature.js';
import type { Route } from '../../core/runtime/route.js';
import { type ConsumerLimits, countsDeliveries } from '../../core/runtime/work.js';
import type { ControlStore } from '../../core/storage/control-store.js';
import { ackWaitOf } from '../../core/topology/consumers.js';
import { toMillis, toNanos } from '../../util/duration.js';
import { DEFAULT_IDEMPOTENCY_TTL, IdempotencyInterceptor } from './interceptor.js';
import { KvIdempotencyStore } from './kv-store.js';
import type { Idempotency } from './options.js';

type IdempotentRoute = Route<{ idempotency?: Idempotency | undefined; transactional?: unknown }>;

/** The handler option `idempotency`: the idempotent consumer pattern, with a key-value bucket as the default store. */
export class IdempotencyFeature implements Feature {
  private readonly defaultStore: KvIdempotencyStore;

  constructor(
    private readonly context: Context,
    private readonly control: ControlStore,
  ) {
    const { broker, clock, notifier, settings } = context;
    this.defaultStore = new KvIdempotencyStore(broker, clock, settings.service, (error) =>
      notifier.report(error, { source: 'idempotency' }),
    );
  }

  /**
   * One bucket serves all handlers, so it keeps keys for the longest TTL or lease. Each record also has its own TTL.
   */
  needs(handlers: readonly PlacedRoute[]): Needs[] {
    const maxAge = Math.max(0, ...handlers.map(keyLifetimeOf));
    if (maxAge === 0) return [];
    const served = handlers.map(({ stream }) => stream.config);
    return [ownStreamNeeds(this.context.settings.internalStreams, { ...this.defaultStore.use, maxAge }, served)];
  }

  pipeline(route: IdempotentRoute, limits: ConsumerLimits): PipelinePart | undefined {
    const idempotency = idempotencyOf(route);
    if (!idempotency) return undefined;
    const { clock, notifier, shutdown } = this.context;
    const deduplication = new IdempotencyInterceptor({
      ...idempotency,
      store: idempotency.store ?? this.defaultStore,
      // With this lease, a dead worker's claim has expired when its message is redelivered.
      lease: limits.ackWait,
      waitsInPlace: () => countsDeliveries(limits),
      // The default store gets its writes in order, so a slot's next handler still starts only after this record. A
      // user's interceptor may rely on the record being stored when `next` resolves.
      awaitsCompletion:
        idempotency.store || route.interceptors.length > 0
          ? undefined
          : (held, recorded) => void ((held as HeldMessage).lastWrite = recorded),
      draining: shutdown.draining,
      onError: notifier.reporter('idempotency'),
      clock,
    });
    const epoch = new EpochStep(this.context, this.control, route.consumer);
    return { steps: { epoch, deduplication }, close: () => deduplication.close() };
  }
}

/** A transactional handler is left out, because its inbox does the deduplication. */
function idempotencyOf({ options }: IdempotentRoute): Idempotency | undefined {
  return options.transactional ? undefined : options.idempotency;
}

/** Returns how long the default store has to keep the handler's keys, in nanoseconds, or 0 if it keeps none. */
function keyLifetimeOf({ route, bound }: PlacedRoute): number {
  const idempotency = idempotencyOf(route);
  if (!idempotency || idempotency.store) return 0;
  return Math.max(
    toNanos(toMillis(idempotency.ttl ?? DEFAULT_IDEMPOTENCY_TTL)),
    bound?.config.ack_wait ?? ackWaitOf(route.options),
  );
}
