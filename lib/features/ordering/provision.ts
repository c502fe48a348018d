import { randomUUID } from 'node:crypto';
import type { StreamState } from '../../broker/broker.js';
import { JetStreamConfigurationError } from '../../core/errors.js';
import {
  directLayoutOf,
  findLayout,
  type Layout,
  layoutChange,
  layoutOf,
  notKeyedBefore,
  optionOf,
  partitionConsumer,
} from './layout.js';
import { provisionOrderedSource } from './copy/source.js';
import { backlogFilter, tableKey } from './keys/order-store.js';
import type { Needs, StreamNeed, StreamOutline } from '../../core/needs/needs.js';
import { applyConsumer } from '../../core/topology/consumers.js';
import { COPY_ID_METADATA, nudgeSubject, ORIGIN_CREATED_METADATA, orderStream } from '../../core/topology/names.js';
import { isAtLeast } from '../../core/topology/server-version.js';
import { notThereYet } from '../../core/topology/step.js';
import { checkPermissions, pullSubjects, readSubject } from '../../core/topology/permissions.js';
import type { Route } from '../../core/runtime/route.js';
import type { Provisioned } from '../../core/runtime/supervisor.js';
import { createBoundedCopy, updateCopy } from './copy/bound.js';
import { reduceRisks, refuseCopyWithoutRoom } from './copy/risks.js';
import { reportRestoredOrigin } from './copy/restored-origin.js';
import { changedConsumer, changedCopy, guardSwitch, refuseOtherScheme, restoreLayout } from './layout-changes.js';
import { layoutFor, partitionPlans } from './needs.js';
import { provisionDirect, refuseOtherReading } from './provision-direct.js';
import type { OrderingContext } from './context.js';
import type { OrderedRoute } from './options.js';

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
  needs: Needs,
  runsHere: boolean,
): Promise<Partitioned> {
  const layout = layoutFor(route, origin.config.name);
  if (route.ordering.copy) {
    const name = orderStream(context.settings.service, route.consumer);
    const need = needs.streams.find(({ config }) => config.name === name)!;
    return provisionCopy(context, route, layout, origin, refuseReplay, need, runsHere);
  }
  await refuseOtherReading(context, route, layout, origin);
  await checkPartitionPermissions(context, route, layout.origin, route.consumer);
  const provisioned = await provisionDirect(context, route, layout, origin, refuseReplay);
  return { layout, created: provisioned.state.created, partitions: [provisioned] };
}

/** Throws if the handler cannot read that stream in order. */
export function checkOrigin(route: OrderedRoute, origin: StreamOutline): void {
  if (route.ordering.copy) refuseUnsafeOrigin(route, origin);
  else refuseLateStart(route, origin);
}

async function provisionCopy(
  context: OrderingContext,
  route: OrderedRoute,
  layout: Layout,
  origin: StreamState,
  refuseReplay: () => Promise<void>,
  need: StreamNeed,
  runsHere: boolean,
): Promise<Partitioned> {
  const { broker, order } = context;
  const { consumer, options } = route;
  const { config } = need;
  const { name } = config;
  const former = await broker.consumer(layout.origin, consumer);
  if (former) {
    const direct = directLayoutOf(former);
    const change = direct ? `it had \`${optionOf(direct)}.copy: false\` before` : notKeyedBefore(layout);
    throw changedConsumer(route, change, former, origin);
  }
  await checkPartitionPermissions(context, route, name, partitionConsumer(consumer, 0));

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
    const metadata = {
      ...config.metadata,
      [ORIGIN_CREATED_METADATA]: origin.created,
      [COPY_ID_METADATA]: randomUUID(),
    };
    await createBoundedCopy(context, route, need, {
      ...config,
      metadata,
      ...(await startAboveBacklogs(context, route)),
    });
  };
  await provisionOrderedSource(context, route.label, present?.config ?? config, create, runsHere);
  const stream = await broker.stream(name);
  if (!stream) throw notThereYet(name);
  await refuseOtherLayout(context, route, layout, stream);
  await refuseOtherScheme(context, route);
  await updateCopy(context, route, need, stream);
  await reduceRisks(context, route, stream, origin);
  if (present) await reportRestoredOrigin(context, route, stream, origin);

  const partitions = partitionPlans(context, route).map(async (plan): Promise<Provisioned> => {
    const state = await applyConsumer(broker, plan);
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
  for await (const { head } of order.backlogs.all(backlogFilter(consumer))) highest = Math.max(highest, head.order);
  return highest > 0 && !ordering.versioned ? { first_seq: highest + 1 } : {};
}

function refuseLateStart({ label, options }: Route, { config }: StreamOutline): void {
  if (config.retention === 'workqueue' && (options.startAt ?? 'first') !== 'first') {
    throw new JetStreamConfigurationError(
      `${label}: stream ${config.name} is a work queue, which is always read from its start. Remove \`startAt\`, or set it to 'first'.`,
    );
  }
}

function refuseUnsafeOrigin(route: OrderedRoute, origin: StreamOutline): void {
  const {
    label,
    ordering: { option },
  } = route;
  const withoutCopy = ` With \`${option}.copy: false\` it can be read as it is.`;
  const { config, serverVersion: version } = origin;
  if (config.retention !== 'limits' && !isAtLeast(version, '2.14')) {
    throw new JetStreamConfigurationError(
      `${label}: \`${option}\` cannot read stream ${config.name}, which has ${config.retention} retention: that needs nats-server ` +
        `2.14 or later, and this one, ${version}, can drop a message before it is copied. Upgrade it, or use limits retention.${withoutCopy}`,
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
    `${label}: \`${option}\` cannot read stream ${config.name}, which ${flaw}. ` +
      (config.allow_msg_counter ? 'Use a plain stream.' : 'Upgrade the server, or use a plain stream.') +
      withoutCopy,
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

/** Checks the permissions for the handler's first partition, which is the consumer `name` on that stream. */
function checkPartitionPermissions(
  { broker, settings }: OrderingContext,
  { label, consumer }: Route,
  stream: string,
  name: string,
): Promise<void> {
  const subjects = [...pullSubjects(stream, name), nudgeSubject(settings.service, consumer), readSubject(stream)];
  return checkPermissions(broker, label, subjects);
}
