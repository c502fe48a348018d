import type { NewStream, StreamState } from '../../broker/broker.js';
import type { StartAt } from '../../core/config/route-options.js';
import { pullConsumerNeed } from '../../core/needs/consumer-needs.js';
import { onConsumer, onStream } from '../../core/needs/grants.js';
import { joinNeeds, type Needs, type StreamNeed, type StreamOutline } from '../../core/needs/needs.js';
import { chosenFields, internalStreamNeed, ownStreamNeeds } from '../../core/needs/own-stream-needs.js';
import type { PlacedRoute } from '../../core/runtime/consumer-kind.js';
import { planOf, sharedConsumerNeeds } from '../../core/runtime/shared-kind.js';
import { type ConsumerPlan, DEFAULT_MAX_ACK_PENDING } from '../../core/topology/consumers.js';
import { LAYOUT_METADATA, nudgeSubject, orderStream } from '../../core/topology/names.js';
import { deleteSubject, readSubject } from '../../core/topology/permissions.js';
import { linkNeeds } from '../sourcing/needs.js';
import type { OrderingContext } from './context.js';
import { boundFor, raisedBound } from './copy/bound.js';
import { linkOf } from './copy/source.js';
import { type Layout, partitionConsumer, partitionFilter, partitionStreamConfig } from './layout.js';
import type { OrderedRoute } from './options.js';

export function layoutFor({ consumer, ordering, pattern }: OrderedRoute, origin: string): Layout {
  const { keyTokens, partitions, copy, option } = ordering;
  return {
    consumer,
    origin,
    filter: pattern.filter,
    keyTokens,
    partitions,
    ...(!copy && { copy }),
    ...(option === 'group' && { option }),
  };
}

/** Returns the plan of the single consumer of an ordered handler with `copy: false`. */
export function directPlan(context: OrderingContext, route: OrderedRoute, layout: Layout): ConsumerPlan {
  return { ...planOf(context, route, layout.origin), metadata: { [LAYOUT_METADATA]: JSON.stringify(layout) } };
}

export function partitionPlans({ settings }: OrderingContext, route: OrderedRoute): ConsumerPlan[] {
  const { label, consumer, options, ordering } = route;
  const { service } = settings;
  const shareOf = (ackWindow: number): number => Math.ceil(ackWindow / ordering.partitions);
  const maxAckPending = options.maxAckPending && shareOf(options.maxAckPending);
  return Array.from({ length: ordering.partitions }, (_, partition) => {
    const name = partitionConsumer(consumer, partition);
    return {
      label,
      service,
      name,
      stream: orderStream(service, consumer),
      filter: partitionFilter(partition),
      defaultAckWindow: shareOf(DEFAULT_MAX_ACK_PENDING),
      options: { durable: name, ackWait: options.ackWait, maxAckPending },
    };
  });
}

/** Describes what one ordered handler needs on the server. */
export function orderedNeeds(context: OrderingContext, handler: PlacedRoute, route: OrderedRoute): Needs {
  const { stream } = handler;
  const layout = layoutFor(route, stream.config.name);
  const nudge = [nudgeSubject(context.settings.service, route.consumer)];
  return joinNeeds([
    ...orderStoreNeeds(context, stream.config),
    ...(route.ordering.copy
      ? copyNeeds(context, route, layout, stream)
      : [sharedConsumerNeeds(context, handler, directPlan(context, route, layout))]),
    {
      grants: [
        { role: 'worker', publish: nudge, subscribe: nudge },
        { role: 'operator', publish: nudge },
      ],
    },
  ]);
}

function orderStoreNeeds({ order, settings }: OrderingContext, origin: NewStream): Needs[] {
  const uses = [
    {
      stream: order.stream,
      purpose: 'leases and blocked keys',
      example: order.tables.subject('0.0'),
      operator: 'write',
    },
    {
      stream: order.backlogs.stream,
      purpose: 'backlogs of blocked keys',
      example: order.backlogs.subject('0.0.0'),
      operator: 'delete',
    },
  ] as const;
  return uses.map(({ stream, purpose, example, operator }) => {
    const access = { worker: ['write', 'read', 'delete'], operator: ['inspect', 'read', operator] } as const;
    const probes = [example, readSubject(stream.name), deleteSubject(stream.name)];
    const essentials = { max_age: 0 };
    return ownStreamNeeds(settings.internalStreams, { stream, purpose, access, probes, essentials }, [origin]);
  });
}

function copyNeeds(
  context: OrderingContext,
  route: OrderedRoute,
  layout: Layout,
  origin: StreamOutline,
): Partial<Needs>[] {
  const { broker } = context;
  const copy = partitionStreamNeed(context, route, layout, origin);
  const { config } = copy;
  const consumers = partitionPlans(context, route).map((plan) => ({
    ...pullConsumerNeed(broker, plan, config, `partitions of ${route.label}`),
    handler: route.consumer,
    howToReduce: `lower \`${route.ordering.option}.partitions\``,
  }));
  const grants = [
    ...onStream(config, {
      worker: ['inspect', 'read', 'purge', 'restart', 'listConsumers'],
      operator: ['inspect', 'read', 'listConsumers'],
      'provisioning worker': ['manage'],
    }),
    ...onConsumer(config.name, '*', {
      worker: ['inspect', 'pull'],
      operator: ['pause'],
      'provisioning worker': ['manage'],
    }),
    // Start-up looks for the consumer that the handler had before it was ordered.
    ...onConsumer(layout.origin, route.consumer, { worker: ['inspect'] }),
    // A temporary consumer is the fastest way to compare the copy with its origin.
    ...onConsumer(layout.origin, '*', { 'provisioning worker': ['manage', 'pull'] }),
  ];
  const link = linkOf(broker, config);
  return [{ streams: [copy], consumers, grants }, link.wanted ? linkNeeds(link, config) : {}];
}

function partitionStreamNeed(
  context: OrderingContext,
  route: OrderedRoute,
  layout: Layout,
  origin: StreamOutline,
): StreamNeed {
  const { service, internalStreams } = context.settings;
  const { startAt = 'first' } = route.options;
  const base = partitionStreamConfig(service, layout, origin, sourceStart(startAt, origin));
  const chosen = chosenFields({ ...internalStreams, maxBytes: undefined });
  const need = internalStreamNeed(internalStreams, base, [origin.config], chosen);
  const { bound, minBytes, ...size } = boundFor(context, route, origin, need.config.num_replicas!);
  return {
    ...need,
    ...size,
    leeway: { ...need.leeway, minBytes, divisor: 2 },
    config: bound === Infinity ? need.config : { ...need.config, max_bytes: bound, discard: 'new' },
    purpose: `partitions of ${route.label}`,
    startsAtEnd: startAt === 'new' && origin.lastSequence === undefined,
    essentials: {
      ...need.essentials,
      deny_purge: false,
      max_age: 0,
      metadata: { [LAYOUT_METADATA]: base.metadata![LAYOUT_METADATA]! },
    },
    wantedOn: (present: StreamState) => {
      const wanted = need.wantedOn(present);
      const raised = raisedBound(context, route, present, wanted.num_replicas!);
      return { ...wanted, ...(raised !== undefined && { max_bytes: raised }) };
    },
  };
}

function sourceStart(
  startAt: StartAt,
  { lastSequence = 0 }: StreamOutline,
): Parameters<typeof partitionStreamConfig>[3] {
  if (startAt === 'first') return {};
  if (startAt === 'new') return { opt_start_seq: lastSequence + 1 };
  return typeof startAt === 'number' ? { opt_start_seq: startAt } : { opt_start_time: startAt.toISOString() };
}
