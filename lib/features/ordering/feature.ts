import { onStream } from '../../core/needs/grants.js';
import type { Needs } from '../../core/needs/needs.js';
import type { AttemptStore } from '../../core/retries/attempt-store.js';
import type { PlacedRoute } from '../../core/runtime/consumer-kind.js';
import type { Feature } from '../../core/runtime/feature.js';
import type { OrderingContext } from './context.js';
import { OrderStore } from './keys/order-store.js';
import { OrderedKind } from './kind.js';
import { ParkedKeys } from './parked-keys.js';

/** Implements the handler option `ordered`: the messages of one key run one at a time, in order. */
export class OrderingFeature implements Feature {
  readonly store: OrderStore;
  readonly context: OrderingContext;
  readonly kind: OrderedKind;
  readonly parkedKeys: ParkedKeys;

  constructor(context: Omit<OrderingContext, 'order'>, attempts: AttemptStore) {
    const { broker, notifier, settings } = context;
    this.store = new OrderStore(broker, settings.service, (error) => notifier.report(error, { source: 'ordering' }));
    this.context = { ...context, order: this.store };
    this.kind = new OrderedKind(this.context);
    this.parkedKeys = new ParkedKeys(context, this.store, attempts);
  }

  /** A list of dead letters looks for parked keys even in a service with no ordered handler, as it may have had one. */
  needs(handlers: readonly PlacedRoute[]): Partial<Needs>[] {
    if (handlers.length === 0) return [];
    const access = { worker: ['read'], operator: ['inspect', 'read'] } as const;
    return [this.store.backlogs.stream, this.store.stream].map(({ base }) => ({ grants: onStream(base, access) }));
  }
}
