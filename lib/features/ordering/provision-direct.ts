import type { ConsumerState, StreamState } from '../../broker/broker.js';
import { JetStreamConfigurationError } from '../../core/errors.js';
import { directLayoutOf, type Layout, layoutChange, notKeyedBefore } from './layout.js';
import { tableKey } from './keys/order-store.js';
import { applyConsumer } from '../../core/topology/consumers.js';
import { orderStreamSubject } from '../../core/topology/names.js';
import type { Provisioned } from '../../core/runtime/supervisor.js';
import { changedConsumer, changedCopy, guardSwitch, refuseOtherScheme } from './layout-changes.js';
import type { OrderingContext } from './context.js';
import { directPlan } from './needs.js';
import type { OrderedRoute } from './options.js';

/**
 * Throws if the handler had a copy or another layout before. Taking that over with `copy: false` would replay or
 * reorder messages.
 */
export async function refuseOtherReading(
  context: OrderingContext,
  route: OrderedRoute,
  layout: Layout,
  origin: StreamState,
): Promise<void> {
  const { broker, settings } = context;
  // The partition stream is looked up by subject, because this handler needs no permission on it.
  const [name] = await broker.streamsFor(orderStreamSubject(settings.service, route.consumer));
  const copy = name && (await broker.stream(name));
  if (copy) throw await changedCopy(context, route, 'it had a copy before', copy);
  const consumer = await broker.consumer(layout.origin, route.consumer);
  if (consumer) refuseOtherLayout(route, layout, consumer, origin);
}

/** Sets up the single consumer of an ordered handler with `copy: false`. The consumer is on the user's stream. */
export async function provisionDirect(
  context: OrderingContext,
  route: OrderedRoute,
  layout: Layout,
  origin: StreamState,
  refuseReplay: () => Promise<void>,
): Promise<Provisioned> {
  const { broker, settings } = context;
  await refuseOtherScheme(context, route);
  const plan = directPlan(context, route, layout);
  const state = await applyConsumer(broker, plan, async () => {
    await refuseReplay();
    await guardSwitch(context, route, origin);
    await refuseLostConsumer(context, route, origin);
  });
  // The layout is checked again, because another version of the service may have created the consumer meanwhile.
  refuseOtherLayout(route, layout, state, origin);
  const streamConfig = settings.streams.find(({ name }) => name === layout.origin);
  return { plan, state, streamConfig, streamCreated: origin.created };
}

function refuseOtherLayout(route: OrderedRoute, wanted: Layout, consumer: ConsumerState, origin: StreamState): void {
  const present = directLayoutOf(consumer);
  const change = present ? layoutChange(present, wanted) : notKeyedBefore(wanted);
  if (change) throw changedConsumer(route, change, consumer, origin);
}

/** Throws if the handler has run before and its consumer is gone. The lease table shows that it ran, and until when. */
async function refuseLostConsumer(
  { broker, order }: OrderingContext,
  { label, consumer }: OrderedRoute,
  { config, firstStoredAt = Infinity }: StreamState,
): Promise<void> {
  const table = config.retention === 'workqueue' ? undefined : await order.tables.get(tableKey(consumer));
  // The consumer is read after the table, because an instance that starts at the same time creates the consumer first.
  if (!table || table.writtenAt < firstStoredAt || (await broker.consumer(config.name, consumer))) return;
  throw new JetStreamConfigurationError(
    `${label}: its consumer ${consumer} is gone, and a new one would replay ${config.name}. Set \`startAt\`.`,
  );
}
