import type { ConsumerState, StreamState } from '../../broker/broker.js';
import { ConfigurationError } from '../../errors.js';
import {
  type Layout,
  layoutChange,
  layoutOf,
  partitionConsumer,
  partitionFilter,
  partitionStreamConfig,
  schemeOf,
} from '../../ordering/layout.js';
import { provisionOrderedSource } from '../../sourcing/ordered.js';
import { markFilter, tableKey } from '../../storage/order-store.js';
import { applyConsumer, type ConsumerPlan, DEFAULT_MAX_ACK_PENDING, type StartAt } from '../../topology/consumers.js';
import { nudgeSubject, orderStream, orderStreamSubject } from '../../topology/names.js';
import { isAtLeast } from '../../topology/server-version.js';
import { notThereYet } from '../../topology/step.js';
import { createStreamIfMissing } from '../../topology/streams.js';
import { show } from '../../util/text.js';
import { checkPermissions, readSubject } from '../permissions.js';
import type { OrderedRoute, Route } from '../route.js';
import type { Services } from '../services.js';
import type { Provisioned } from '../supervisor.js';
import { reduceRisks } from './copy-risks.js';

/** An ordered handler's partition stream and its consumers, ready for a worker. */
export interface Partitioned {
  readonly layout: Layout;
  /** When its partition stream, or else its consumer, was made. */
  readonly created: string;
  readonly partitions: readonly Provisioned[];
}

/** The layouts of all of the service's ordered handlers, present and former. */
export async function serviceLayouts({ broker, settings }: Services): Promise<Layout[]> {
  const names = await broker.streamsFor(orderStreamSubject(settings.service));
  const streams = await Promise.all(names.map((name) => broker.stream(name)));
  return streams.flatMap((stream) => (stream ? layoutOf(stream.config) : []));
}

export async function refuseIfWasOrdered(services: Services, route: Route, layouts: readonly Layout[]): Promise<void> {
  if (!layouts.some(({ consumer }) => consumer === route.consumer)) return;
  const copy = await services.broker.stream(orderStream(services.settings.service, route.consumer));
  if (copy) throw await changedLayout(services, route, 'it was `ordered` before', copy);
}

export async function provisionOrdered(
  services: Services,
  route: OrderedRoute,
  origin: StreamState,
  refuseReplay: () => Promise<void>,
): Promise<Partitioned> {
  const { broker, settings, order } = services;
  const { consumer, ordering, options } = route;
  const { keyTokens, partitions: count } = ordering;
  const layout: Layout = {
    consumer,
    origin: origin.config.name,
    filter: route.pattern.filter,
    keyTokens,
    partitions: count,
  };
  const name = orderStream(settings.service, consumer);
  refuseUnsafeOrigin(route, origin, broker.serverVersion);
  if (await broker.consumer(layout.origin, consumer)) {
    throw unsafeChange(route, 'it was not `ordered` before', [`nats consumer rm ${layout.origin} ${consumer}`], origin);
  }
  await order.stream.ensure({ num_replicas: origin.config.num_replicas });
  await order.backlogs.stream.ensure({ num_replicas: origin.config.num_replicas });
  await checkOrderPermissions(services, route, name);

  const start = sourceStart(options.startAt, origin);
  const config = partitionStreamConfig(settings.service, layout, origin, start, broker.serverVersion);
  const present = await broker.stream(name);
  if (present) await refuseOtherLayout(services, route, layout, present);
  else {
    if (options.startAt === undefined) {
      await refuseReplay();
      // Read second, as an instance that starts at the same time makes the stream before the table.
      if ((await order.tables.get(tableKey(consumer))) && !(await broker.stream(name))) {
        throw new ConfigurationError(
          `${route.label}: its partition stream ${name} is gone, and a new one would replay ${layout.origin}. Set \`startAt\`.`,
        );
      }
    }
    await refuseOtherScheme(services, route);
  }
  const create = async (): Promise<void> => {
    if (!present) await createStreamIfMissing(broker, { ...config, ...(await afterBacklogs(services, route)) });
  };
  await provisionOrderedSource(services, route.label, present?.config ?? config, create);
  const stream = await broker.stream(name);
  if (!stream) throw notThereYet(name);
  await refuseOtherLayout(services, route, layout, stream);
  await refuseOtherScheme(services, route);
  if (stream.config.num_replicas < origin.config.num_replicas) {
    await broker.updateStream({ name, num_replicas: origin.config.num_replicas });
  }
  await reduceRisks(services, route.label, stream, origin);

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

/** A backlog is ordered by the partition stream's sequences, so a new stream must not use an old one's again. */
async function afterBacklogs(
  { order }: Services,
  { consumer, ordering }: OrderedRoute,
): Promise<{ first_seq?: number }> {
  let highest = 0;
  for await (const { head } of order.backlogs.all(`${consumer}.*.*`)) highest = Math.max(highest, head.order);
  return highest > 0 && !ordering.versioned ? { first_seq: highest + 1 } : {};
}

async function refuseOtherScheme({ order }: Services, { label, consumer, ordering }: OrderedRoute): Promise<void> {
  const mark = (await order.marks.after(markFilter(consumer), 0))?.value;
  if (!mark?.scheme || mark.scheme === schemeOf(ordering)) return;
  throw new ConfigurationError(
    `${label}: keys such as ${show(mark.key)} are parked or waiting under another \`partitions\`, \`key\` or \`versioned\`, ` +
      'and their messages would be stranded. Run the old version until status() shows no parked or waiting keys.',
  );
}

function sourceStart(startAt: StartAt = 'first', origin: StreamState): Parameters<typeof partitionStreamConfig>[3] {
  if (startAt === 'first') return {};
  if (startAt === 'new') return { opt_start_seq: origin.lastSequence + 1 };
  return typeof startAt === 'number' ? { opt_start_seq: startAt } : { opt_start_time: startAt.toISOString() };
}

function refuseUnsafeOrigin({ label, options }: Route, { config }: StreamState, version: string): void {
  if (config.retention !== 'limits' && !isAtLeast(version, '2.14')) {
    throw new ConfigurationError(
      `${label}: \`ordered\` cannot read stream ${config.name}, which has ${config.retention} retention: that needs nats-server ` +
        `2.14 or later, and this one, ${version}, can drop a message before it is copied. Upgrade it, or use limits retention.`,
    );
  }
  if (config.retention === 'workqueue' && (options.startAt ?? 'first') !== 'first') {
    throw new ConfigurationError(
      `${label}: stream ${config.name} is a work queue, which is always read from its start. Remove \`startAt\`, or set it to 'first'.`,
    );
  }
  const flaw =
    (config.allow_rollup_hdrs &&
      !isAtLeast(version, '2.14') &&
      `allows roll-ups${config.allow_msg_schedules ? ' (as `allow_msg_schedules` implies)' : ''}, whose header the partition stream cannot take before nats-server 2.14`) ||
    (config.allow_msg_counter && 'holds counters, which the server changes when it copies them');
  if (!flaw) return;
  throw new ConfigurationError(
    `${label}: \`ordered\` cannot read stream ${config.name}, which ${flaw}. ` +
      (config.allow_msg_counter ? 'Use a plain stream.' : 'Upgrade the server, or use a plain stream.'),
  );
}

async function refuseOtherLayout(services: Services, route: Route, wanted: Layout, copy: StreamState): Promise<void> {
  const change = layoutChange(layoutOf(copy.config), wanted);
  if (change) throw await changedLayout(services, route, change, copy);
}

async function changedLayout(
  { broker }: Services,
  route: Route,
  change: string,
  { config }: StreamState,
): Promise<ConfigurationError> {
  const { name, consumer } = config.sources![0]!;
  const removals = [
    `nats stream rm ${config.name}`,
    ...(consumer ? [`nats consumer rm ${name} ${consumer.name}`] : []),
  ];
  return unsafeChange(route, change, removals, await broker.stream(name));
}

function unsafeChange({ label }: Route, change: string, removals: string[], origin?: StreamState): ConfigurationError {
  const retention = origin?.config.retention ?? 'limits';
  const removal = `(3) run ${removals.map((command) => `\`${command}\``).join(' and ')}`;
  // Other streams do not keep what is published meanwhile: it would go with the partition stream, or find no interest.
  const steps =
    retention === 'limits'
      ? "(2) note the stream's last sequence, stop the old version and resume the publishers; " +
        `${removal}; (4) start this version with \`startAt\` set to that sequence plus one.`
      : `(2) stop the old version; ${removal}; (4) start this version with ` +
        `\`startAt: '${retention === 'workqueue' ? 'first' : 'new'}'\`, and only then resume the publishers.`;
  return new ConfigurationError(
    `${label}: ${change}, and that cannot change in place without replaying or reordering messages. Undo the change, or: ` +
      `(1) pause the publishers until the old version has no lag, nothing unsettled, and no parked or waiting keys; ${steps}`,
  );
}

function checkOrderPermissions(services: Services, { label, consumer }: Route, stream: string): Promise<void> {
  const { order, settings } = services;
  const own = [order.stream.name, order.backlogs.stream.name];
  return checkPermissions(services, label, [
    `$JS.API.CONSUMER.MSG.NEXT.${stream}.${partitionConsumer(consumer, 0)}`,
    `$JS.ACK.${stream}.${partitionConsumer(consumer, 0)}.0.0.0.0.0`,
    order.tables.subject('0.0'),
    order.backlogs.subject('0.0.0'),
    nudgeSubject(settings.service, consumer),
    ...[stream, ...own].map(readSubject),
    ...own.map((name) => `$JS.API.STREAM.MSG.DELETE.${name}`),
  ]);
}
