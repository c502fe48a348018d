import type { ConsumerState, StreamState } from '../../broker/broker.js';
import { JetStreamConfigurationError } from '../../core/errors.js';
import {
  directLayoutOf,
  findLayout,
  type Layout,
  layoutChange,
  layoutOf,
  partitionConsumer,
  partitionFilter,
  partitionStreamConfig,
} from './layout.js';
import { provisionOrderedSource } from './copy/source.js';
import { tableKey } from './keys/order-store.js';
import { applyConsumer, type ConsumerPlan, DEFAULT_MAX_ACK_PENDING } from '../../core/topology/consumers.js';
import { nudgeSubject, orderStream } from '../../core/topology/names.js';
import { isAtLeast } from '../../core/topology/server-version.js';
import { notThereYet } from '../../core/topology/step.js';
import { deleteSubject, pullSubjects, readSubject } from '../../core/topology/permissions.js';
import type { StartAt } from '../../core/config/route-options.js';
import type { OwnStream } from '../../core/storage/own-stream.js';
import { applyResources, type Resource } from '../../core/storage/resources.js';
import type { Route } from '../../core/runtime/route.js';
import type { Provisioned } from '../../core/runtime/supervisor.js';
import { createBoundedCopy, raiseCopyReplicas, updateBound } from './copy/bound.js';
import { reduceRisks, refuseCopyWithoutRoom } from './copy/risks.js';
import { changedConsumer, changedCopy, guardSwitch, refuseOtherScheme, restoreLayout } from './layout-changes.js';
import { provisionDirect, refuseOtherReading } from './provision-direct.js';
import type { OrderingContext } from './context.js';
import type { OrderedRoute } from './options.js';

const WITHOUT_COPY = ' With `ordered.copy: false` it can be read as it is.';

/** An ordered handler's consumers, one for each partition, ready for a worker. */
export interface Partitioned {
  readonly layout: Layout;
  /** When the partition stream was created. With `copy: false`, when the consumer was created. */
  readonly created: string;
  readonly partitions: readonly Provisioned[];
}

export async function provisionOrdered(
  context: OrderingContext,
  route: OrderedRoute,
  origin: StreamState,
  refuseReplay: () => Promise<void>,
): Promise<Partitioned> {
  const { consumer, ordering, pattern } = route;
  const { keyTokens, partitions } = ordering;
  const layout: Layout = { consumer, origin: origin.config.name, filter: pattern.filter, keyTokens, partitions };
  if (ordering.copy) return provisionCopy(context, route, layout, origin, refuseReplay);
  const direct = { ...layout, copy: false };
  refuseLateStart(route, origin);
  await refuseOtherReading(context, route, direct, origin);
  await provisionOrderStore(context, route, origin, { stream: layout.origin, name: consumer });
  const provisioned = await provisionDirect(context, route, direct, origin, refuseReplay);
  return { layout: direct, created: provisioned.state.created, partitions: [provisioned] };
}

async function provisionCopy(
  context: OrderingContext,
  route: OrderedRoute,
  layout: Layout,
  origin: StreamState,
  refuseReplay: () => Promise<void>,
): Promise<Partitioned> {
  const { broker, settings, order } = context;
  const { consumer, options } = route;
  const count = layout.partitions;
  const name = orderStream(settings.service, consumer);
  refuseUnsafeOrigin(route, origin, broker.serverVersion);
  const former = await broker.consumer(layout.origin, consumer);
  if (former) {
    const change = directLayoutOf(former) ? 'it had `ordered.copy: false` before' : 'it was not `ordered` before';
    throw changedConsumer(route, change, former, origin);
  }
  await provisionOrderStore(context, route, origin, { stream: name, name: partitionConsumer(consumer, 0) });

  const start = sourceStart(options.startAt, origin);
  const config = partitionStreamConfig(settings.service, layout, origin, start, broker.serverVersion);
  const present = await broker.stream(name);
  if (present && !findLayout(present.config)) await restoreLayout(context, route, present, config);
  else if (present) await refuseOtherLayout(context, route, layout, present);
  else {
    if (options.startAt === undefined) {
      await refuseReplay();
      await guardSwitch(context, route, origin);
      // The stream is read after the table, because an instance that starts at the same time creates the stream first.
      if ((await order.tables.get(tableKey(consumer))) && !(await broker.stream(name))) {
        throw new JetStreamConfigurationError(
          `${route.label}: its partition stream ${name} is gone, and a new one would replay ${layout.origin}. Set \`startAt\`.`,
        );
      }
    }
    await refuseOtherScheme(context, route);
    refuseCopyWithoutRoom(context, route.label, origin);
  }
  const create = async (): Promise<void> => {
    if (present) return;
    await createBoundedCopy(context, route, { ...config, ...(await startAboveBacklogs(context, route)) }, origin);
  };
  await provisionOrderedSource(context, route.label, present?.config ?? config, create);
  const stream = await broker.stream(name);
  if (!stream) throw notThereYet(name);
  await refuseOtherLayout(context, route, layout, stream);
  await refuseOtherScheme(context, route);
  await updateBound(context, route, stream, origin.config.num_replicas);
  await raiseCopyReplicas(context, route, stream, origin.config.num_replicas);
  await reduceRisks(context, route.label, stream, origin);

  const maxAckPending = Math.ceil((options.maxAckPending ?? DEFAULT_MAX_ACK_PENDING) / count);
  const partitions = Array.from({ length: count }, async (_, partition): Promise<Provisioned> => {
    const durable = partitionConsumer(consumer, partition);
    const plan: ConsumerPlan = {
      label: route.label,
      service: settings.service,
      stream: name,
      name: durable,
      filter: partitionFilter(partition),
      options: { durable, ackWait: options.ackWait, maxAckPending },
    };
    const state: ConsumerState = await applyConsumer(broker, plan);
    return { plan, state, streamCreated: stream.created, streamConfig: undefined };
  });
  return { layout, created: stream.created, partitions: await Promise.all(partitions) };
}

/**
 * Returns a first sequence above all backlogs. A backlog is ordered by the partition stream's sequences, so a new
 * stream must not reuse those of an old one.
 */
async function startAboveBacklogs(
  { order }: OrderingContext,
  { consumer, ordering }: OrderedRoute,
): Promise<{ first_seq?: number }> {
  let highest = 0;
  for await (const { head } of order.backlogs.all(`${consumer}.*.*`)) highest = Math.max(highest, head.order);
  return highest > 0 && !ordering.versioned ? { first_seq: highest + 1 } : {};
}

function sourceStart(startAt: StartAt = 'first', origin: StreamState): Parameters<typeof partitionStreamConfig>[3] {
  if (startAt === 'first') return {};
  if (startAt === 'new') return { opt_start_seq: origin.lastSequence + 1 };
  return typeof startAt === 'number' ? { opt_start_seq: startAt } : { opt_start_time: startAt.toISOString() };
}

function refuseLateStart({ label, options }: Route, { config }: StreamState): void {
  if (config.retention === 'workqueue' && (options.startAt ?? 'first') !== 'first') {
    throw new JetStreamConfigurationError(
      `${label}: stream ${config.name} is a work queue, which is always read from its start. Remove \`startAt\`, or set it to 'first'.`,
    );
  }
}

function refuseUnsafeOrigin(route: Route, origin: StreamState, version: string): void {
  const { label } = route;
  const { config } = origin;
  if (config.retention !== 'limits' && !isAtLeast(version, '2.14')) {
    throw new JetStreamConfigurationError(
      `${label}: \`ordered\` cannot read stream ${config.name}, which has ${config.retention} retention: that needs nats-server ` +
        `2.14 or later, and this one, ${version}, can drop a message before it is copied. Upgrade it, or use limits retention.${WITHOUT_COPY}`,
    );
  }
  refuseLateStart(route, origin);
  const flaw =
    (config.allow_rollup_hdrs &&
      !isAtLeast(version, '2.14') &&
      `allows roll-ups${config.allow_msg_schedules ? ' (as `allow_msg_schedules` implies)' : ''}, whose header the partition stream cannot take before nats-server 2.14`) ||
    (config.allow_msg_counter && 'holds counters, which the server changes when it copies them');
  if (!flaw) return;
  throw new JetStreamConfigurationError(
    `${label}: \`ordered\` cannot read stream ${config.name}, which ${flaw}. ` +
      (config.allow_msg_counter ? 'Use a plain stream.' : 'Upgrade the server, or use a plain stream.') +
      WITHOUT_COPY,
  );
}

async function refuseOtherLayout(
  context: OrderingContext,
  route: Route,
  wanted: Layout,
  copy: StreamState,
): Promise<void> {
  const change = layoutChange(layoutOf(copy.config), wanted);
  if (change) throw await changedCopy(context, route, change, copy);
}

/** Creates the storage that every ordered handler needs. `first` is the consumer of the handler's first partition. */
async function provisionOrderStore(
  context: OrderingContext,
  { label, consumer }: Route,
  { config }: StreamState,
  first: Pick<ConsumerState, 'stream' | 'name'>,
): Promise<void> {
  const { order, settings } = context;
  const { stream, name } = first;
  const resource = (own: OwnStream, sample: string): Resource => ({
    stream: own,
    subjects: [sample, readSubject(own.name), deleteSubject(own.name)],
  });
  const resources = [
    resource(order.stream, order.tables.subject('0.0')),
    resource(order.backlogs.stream, order.backlogs.subject('0.0.0')),
  ];
  const subjects = [...pullSubjects(stream, name), nudgeSubject(settings.service, consumer), readSubject(stream)];
  await applyResources(context, label, resources, config.num_replicas, subjects);
}
