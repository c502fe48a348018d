import type { ConsumerState, StreamState } from '../../broker/broker.js';
import type { Needs, StreamOutline } from '../../core/needs/needs.js';
import { NOTE_DELAY } from '../../core/progress/tracker.js';
import type {
  ConsumerKind,
  KindHistory,
  KindStatus,
  Lag,
  Located,
  PlacedRoute,
  ProvisionedHandler,
  ReadyHandler,
  ResetGuard,
} from '../../core/runtime/consumer-kind.js';
import type { Findings } from '../../core/runtime/feature.js';
import type { ConsumerRecord } from '../../core/storage/control-store.js';
import { consumersOn, ownConsumer } from '../../core/topology/consumers.js';
import { orderStream } from '../../core/topology/names.js';
import type { OrderingContext } from './context.js';
import { tableKey } from './keys/order-store.js';
import { readCopyLag } from './lag.js';
import { refuseIfWasOrdered, serviceLayouts } from './layout-changes.js';
import { orderedNeeds } from './needs.js';
import type { KeyedOption, OrderableRoute, OrderedRoute } from './options.js';
import { type CreateQueues, orderedQueues } from './partition-queues.js';
import { checkOrigin, provisionOrdered } from './provision.js';
import { orderedResetGuard } from './reset.js';
import { startOrdered } from './start.js';
import { copyFindings, readOrdered } from './status.js';

/**
 * An ordered handler has a consumer for each partition of its partition stream. With `copy: false`, it has one consumer
 * on the user's stream.
 */
export class OrderedKind implements ConsumerKind {
  readonly name: KeyedOption = 'ordered';
  readonly isPartitioned = true;
  readonly resetGuard: ResetGuard;

  constructor(
    protected readonly context: OrderingContext,
    private readonly queuesOf: (route: OrderedRoute) => CreateQueues = () => orderedQueues,
  ) {
    this.resetGuard = orderedResetGuard(context);
  }

  claims({ options }: OrderableRoute): boolean {
    return options.ordered?.option === this.name;
  }

  async readHistory(): Promise<KindHistory> {
    const layouts = await serviceLayouts(this.context);
    return {
      readers: layouts.map(({ origin, consumer, filter }) => ({
        stream: origin,
        consumer,
        filter,
        copy: this.copyOf(consumer),
      })),
      refuseSwitch: async (route, { isPerInstance = false, isPartitioned }) => {
        // A partitioned handler compares its own layout with the former one.
        if (!isPartitioned) await refuseIfWasOrdered(this.context, route, layouts, isPerInstance);
      },
    };
  }

  needs(handler: PlacedRoute): Needs {
    return orderedNeeds(this.context, handler, toOrdered(handler.route));
  }

  check(route: OrderableRoute, stream: StreamOutline): void {
    checkOrigin(toOrdered(route), stream);
  }

  async provision(
    given: OrderableRoute,
    stream: StreamState,
    refuseReplay: () => Promise<void>,
    needs: Needs,
    runsHere: boolean,
  ): Promise<ProvisionedHandler> {
    const route = toOrdered(given);
    const partitioned = await provisionOrdered(this.context, route, stream, refuseReplay, needs, runsHere);
    return {
      state: partitioned.partitions[0]!.state,
      record: { copy: route.ordering.copy },
      start: () => startOrdered(this.context, route, partitioned, this.queuesOf(route)),
    };
  }

  locate(record: ConsumerRecord): Promise<ConsumerState[]> {
    const { broker } = this.context;
    return record.copy === false ? ownConsumer(broker, record) : consumersOn(broker, this.copyOf(record.consumer));
  }

  async readLag({ record, route }: ReadyHandler): Promise<Lag | undefined> {
    const { options }: OrderableRoute = route;
    const { copy, partitions } = options.ordered!;
    return copy ? readCopyLag(this.context, record.consumer, partitions) : (await this.locate(record))[0];
  }

  readFindings(located: Located, stallAfter: number): Promise<Findings> {
    return copyFindings(this.context, located, stallAfter);
  }

  readStatus(located: Located, stallAfter: number): Promise<KindStatus> {
    return readOrdered(this.context, located, stallAfter);
  }

  /**
   * Returns true if the lease table has a recent heartbeat, because a stuck worker could then have stored a progress
   * note. Deliveries that are never settled are normal here: the server counts the ack extension of a message that
   * waits for its retry as a delivery.
   */
  async explainsSilence(consumer: string, serverTime: number): Promise<boolean> {
    const leases = await this.context.order.tables.get(tableKey(consumer));
    return leases !== undefined && serverTime - leases.writtenAt < NOTE_DELAY;
  }

  private copyOf(consumer: string): string {
    return orderStream(this.context.settings.service, consumer);
  }
}

function toOrdered(route: OrderableRoute): OrderedRoute {
  return { ...route, ordering: route.options.ordered! };
}
