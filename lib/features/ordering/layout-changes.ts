import { isDeepStrictEqual } from 'node:util';
import type { ConsumerState, NewStream, StreamState } from '../../broker/broker.js';
import { JetStreamConfigurationError } from '../../core/errors.js';
import { corruptLayoutProblem, directLayoutOf, findLayout, type Layout, schemeOf } from './layout.js';
import { backlogFilter, blockedKeyFilter } from './keys/order-store.js';
import { LAYOUT_METADATA, orderStream, orderStreamSubject } from '../../core/topology/names.js';
import { readSubject } from '../../core/topology/permissions.js';
import { show } from '../../util/text.js';
import type { Route } from '../../core/runtime/route.js';
import type { ConsumerRecord } from '../../core/storage/control-store.js';
import type { OrderingContext } from './context.js';
import type { KeyedOption, OrderableRoute, OrderedRoute } from './options.js';

/** Returns the layouts of all the service's partition streams, including those of handlers that were removed. */
export async function serviceLayouts({ broker, notifier, settings }: OrderingContext): Promise<Layout[]> {
  const names = await broker.streamsFor(orderStreamSubject(settings.service));
  const streams = await Promise.all(names.map((name) => broker.stream(name)));
  return streams.flatMap((stream) => {
    const layout = stream && findLayout(stream.config);
    if (stream && !layout) notifier.log('warn', corruptLayoutProblem(stream.config));
    return layout ?? [];
  });
}

/** Rewrites a corrupt layout. Throws unless the stream's source splits the messages as the handler wants. */
export async function restoreLayout(
  context: OrderingContext,
  route: OrderedRoute,
  copy: StreamState,
  wanted: NewStream,
): Promise<void> {
  const splitOf = ({ sources }: NewStream): unknown => [sources?.[0]?.name, sources?.[0]?.subject_transforms];
  if (!isDeepStrictEqual(splitOf(copy.config), splitOf(wanted))) {
    throw await changedCopy(
      context,
      route,
      `its stream, subject, \`${route.ordering.option}.key\` or partitions were different`,
      copy,
    );
  }
  const metadata = { ...copy.config.metadata, [LAYOUT_METADATA]: wanted.metadata![LAYOUT_METADATA]! };
  await context.broker.updateStream({ name: wanted.name, metadata });
}

/**
 * Guards a handler that is not ordered, in case it was before. `startsAtEnd` is true if its new consumer will replay
 * nothing.
 */
export async function refuseIfWasOrdered(
  context: OrderingContext,
  route: Route,
  layouts: readonly Layout[],
  startsAtEnd: boolean,
): Promise<void> {
  const { broker, control, settings } = context;
  const former = await control.consumer(route.consumer);
  if (former?.kind === 'group') await refuseLeftBacklogs(context, route);
  const hadCopy = layouts.some(({ consumer }) => consumer === route.consumer);
  const copy = hadCopy && (await broker.stream(orderStream(settings.service, route.consumer)));
  if (copy) throw await changedCopy(context, route, keyedBefore(findLayout(copy.config)), copy);
  const origin = isKeyed(former) && (await broker.stream(former.stream));
  if (!origin) return;
  const consumer = await broker.consumer(former.stream, route.consumer);
  const direct = consumer && directLayoutOf(consumer);
  if (direct) throw changedConsumer(route, keyedBefore(direct), consumer, origin);
  if (!consumer && !startsAtEnd) await guardSwitch(context, route, origin);
}

/** Throws if groups have a backlog. Its messages are acked, so a handler without `group` would never get them. */
async function refuseLeftBacklogs({ broker, order }: OrderingContext, { label, consumer }: Route): Promise<void> {
  const { backlogs } = order;
  const filter = backlogFilter(consumer);
  // The permissions of a handler with no `group` may not cover that stream.
  const left = (await broker.mayPublish(readSubject(backlogs.stream.name))) && (await backlogs.after(filter, 0));
  if (!left) return;
  throw new JetStreamConfigurationError(
    `${label}: it had \`group\` before, and groups such as ${show(left.head.key)} still have a backlog, which would never run. ` +
      'Run the old version until status() shows no lag, if need be with higher limits.',
  );
}

/**
 * Guards a handler that is about to get a new consumer or partition stream. If it read the stream in another way
 * before, it needs `startAt`. A switch between an ordered copy and no ordering only logs a warning, because the first release
 * lets such a handler start.
 */
export async function guardSwitch(context: OrderingContext, route: OrderableRoute, origin: StreamState): Promise<void> {
  const { label, consumer, options } = route;
  const { name, retention } = origin.config;
  if (options.startAt !== undefined || retention === 'workqueue' || origin.messages === 0) return;
  const former = await context.control.consumer(consumer);
  const before = isKeyed(former) ? (former.copy ?? true) : undefined;
  const now = options.ordered?.copy;
  if (former?.stream !== name || before === now) return;
  const option = options.ordered?.option ?? former.kind;
  const what = `${label}: its \`${option}\` has changed, and without \`startAt\` it replays every message in ${name}.`;
  if (option === 'ordered' && before !== false && now !== false) return context.notifier.log('warn', what);
  throw new JetStreamConfigurationError(
    `${what} Set \`startAt\` to the sequence after the last that it handled, or to 'first'.`,
  );
}

function isKeyed(record: ConsumerRecord | undefined): record is ConsumerRecord & { kind: KeyedOption } {
  return record?.kind === 'ordered' || record?.kind === 'group';
}

function keyedBefore(layout: Layout | undefined): string {
  return layout?.option ? `it had \`${layout.option}\` before` : 'it was `ordered` before';
}

export async function refuseOtherScheme(
  { order }: OrderingContext,
  { label, consumer, ordering }: OrderedRoute,
): Promise<void> {
  const blockedKey = (await order.blockedKeys.after(blockedKeyFilter(consumer), 0))?.value;
  if (!blockedKey?.scheme || blockedKey.scheme === schemeOf(ordering)) return;
  throw new JetStreamConfigurationError(
    `${label}: keys such as ${show(blockedKey.key)} are parked or waiting under another \`partitions\`, \`key\` or \`versioned\`, ` +
      'and their messages would be stranded. The same holds for `copy` and `group`. Run the old version until status() shows no parked or waiting keys.',
  );
}

/** Returns the error that refuses a change to a handler that has this partition stream. */
export async function changedCopy(
  { broker }: OrderingContext,
  route: Route,
  change: string,
  { config }: StreamState,
): Promise<JetStreamConfigurationError> {
  const { name, consumer } = config.sources![0]!;
  const removals = [
    `nats stream rm ${config.name}`,
    ...(consumer ? [`nats consumer rm ${name} ${consumer.name}`] : []),
  ];
  return unsafeChange(route, change, removals, await broker.stream(name));
}

/** Returns the error that refuses a change to a handler that has this consumer on the user's stream. */
export function changedConsumer(
  route: Route,
  change: string,
  { stream, name }: ConsumerState,
  origin: StreamState,
): JetStreamConfigurationError {
  return unsafeChange(route, change, [`nats consumer rm ${stream} ${name}`], origin);
}

function unsafeChange(
  { label }: Route,
  change: string,
  removals: string[],
  origin?: StreamState,
): JetStreamConfigurationError {
  const retention = origin?.config.retention ?? 'limits';
  const removal = `(3) run ${removals.map((command) => `\`${command}\``).join(' and ')}`;
  // Only a limits stream keeps what is published during the change. With other retention, those messages would be
  // deleted with the partition stream, or dropped because no consumer wants them.
  const steps =
    retention === 'limits'
      ? "(2) note the stream's last sequence, stop the old version and resume the publishers; " +
        `${removal}; (4) start this version with \`startAt\` set to that sequence plus one.`
      : `(2) stop the old version; ${removal}; (4) start this version with ` +
        `\`startAt: '${retention === 'workqueue' ? 'first' : 'new'}'\`, and only then resume the publishers.`;
  return new JetStreamConfigurationError(
    `${label}: ${change}, and that cannot change in place without replaying or reordering messages. Undo the change, or: ` +
      `(1) pause the publishers until the old version has no lag, nothing unsettled, and no parked or waiting keys or groups; ${steps}`,
  );
}
