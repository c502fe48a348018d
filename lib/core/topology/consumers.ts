import {
  ApiCode,
  type Broker,
  type ConsumerConfig,
  type ConsumerState,
  failedWith,
  type IsNeeded,
  type NewConsumer,
  type NewStream,
} from '../../broker/broker.js';
import { orNoLimit, refusedAckWindow } from '../../broker/limits.js';
import { JetStreamConfigurationError } from '../errors.js';
import type { RouteOptions, StartAt } from '../config/route-options.js';
import { formatNanos, toMillis, toNanos } from '../../util/duration.js';
import { overlaps, widen } from '../../util/subject.js';
import { BROADCAST_METADATA, FORMAT, FORMAT_METADATA, FORMER_FILTERS_METADATA, SERVICE_METADATA } from './names.js';
import { notThereYet } from './step.js';

/** The consumer that a handler asks for. */
export interface ConsumerPlan {
  /** Names the handler in errors. */
  readonly label: string;
  readonly service: string;
  readonly stream: string;
  readonly name: string;
  readonly filter: string;
  /** The handler's consumer name. It is set only if this consumer belongs to one broadcast instance. */
  readonly instanceOf?: string;
  /** Metadata that is stored with the consumer, in addition to the service's own. */
  readonly metadata?: Readonly<Record<string, string>>;
  /** The ack window if `maxAckPending` is not set. Unlike that option, it is lowered to any limit. */
  readonly defaultAckWindow?: number | undefined;
  readonly options: Pick<RouteOptions, 'durable' | 'bind' | 'startAt' | 'ackWait' | 'maxAckPending'>;
}

export const DEFAULT_MAX_ACK_PENDING = 20_000;
const MAX_FORMER_FILTERS = 8;

/** Returns the position at which a replacement for this consumer would have to start. */
export function placeOf({ settledUpTo, config, created }: ConsumerState): StartAt {
  if (settledUpTo > 0) return settledUpTo + 1;
  // Before the first ack, some servers report 0 even for a consumer that started later in the stream.
  if (config.deliver_policy === 'new') return new Date(created);
  return config.opt_start_seq || (config.opt_start_time ? new Date(config.opt_start_time) : 'first');
}

/** Returns the stream's consumers, or none if the stream does not exist. */
export async function consumersOn(broker: Broker, stream: string, isNeeded?: IsNeeded): Promise<ConsumerState[]> {
  return (await broker.stream(stream)) ? broker.consumers(stream, isNeeded) : [];
}

/** Returns a handler's one consumer on the user's stream, or none if it is gone. */
export async function ownConsumer(
  broker: Broker,
  { stream, consumer, instance }: { stream: string; consumer: string; instance?: string },
): Promise<ConsumerState[]> {
  const state = await broker.consumer(stream, instance ?? consumer);
  return state ? [state] : [];
}

export function filtersOf(config: ConsumerConfig): string[] {
  return config.filter_subjects ?? [config.filter_subject || '>'];
}

/**
 * Finds, creates or updates the consumer. Many instances can do so at once. `refuseReplay` is called before a consumer
 * is created with no `startAt`.
 */
export async function applyConsumer(
  broker: Broker,
  plan: ConsumerPlan,
  refuseReplay?: () => Promise<void>,
): Promise<ConsumerState> {
  const { label, stream, name, options } = plan;
  let existing = await broker.consumer(stream, name);
  if (options.bind) return checkBound(plan, existing);
  try {
    if (!existing && options.startAt === undefined) await refuseReplay?.();
    existing ??= await createConsumer(broker, plan, options.startAt ?? 'first');
    return await update(broker, plan, existing);
  } catch (error) {
    if (failedWith(error, ApiCode.streamNotFound)) throw notThereYet(stream);
    if (!failedWith(error, 'refused')) throw error;
    if (error.code === ApiCode.serverFull) {
      const fix =
        "Check the servers' storage, and their `max_ha_assets`, which each replicated consumer counts against.";
      throw new JetStreamConfigurationError(
        `${label}: there is no room for the consumer ${name}: ${error.message}. ${fix}`,
      );
    }
    throw new JetStreamConfigurationError(
      `${label}: the server refuses the consumer ${name} on stream ${stream}: ${error.message}. A consumer is never ` +
        "deleted to apply a change. Correct the handler's subject or options, or give it another `durable`.",
    );
  }
}

/** Creates the consumer. If another instance created it first, returns that one. */
export async function createConsumer(broker: Broker, plan: ConsumerPlan, startAt: StartAt): Promise<ConsumerState> {
  const stream = await broker.stream(plan.stream);
  // 'new' becomes a sequence, because the server cannot reset a consumer that starts at 'new' to a sequence.
  const start = startConfig(startAt === 'new' ? (stream?.lastSequence ?? 0) + 1 : startAt);
  const create = (ackWindow: number): Promise<ConsumerState> =>
    broker.createConsumer(plan.stream, {
      ...changeableConfig(plan, stream?.config, ackWindow),
      ack_policy: 'explicit',
      ...start,
    });
  try {
    return await withinAckLimit(plan.options.maxAckPending, ackWindowOf(plan, stream?.config), create);
  } catch (error) {
    const createdByOther = failedWith(error, 'refused') && (await broker.consumer(plan.stream, plan.name));
    if (createdByOther) return createdByOther;
    throw error;
  }
}

/** Returns nanoseconds. */
export function ackWaitOf({ ackWait = '30s' }: Pick<RouteOptions, 'ackWait'>): number {
  return toNanos(toMillis(ackWait));
}

export function ackWindowOf(plan: ConsumerPlan, stream: NewStream | undefined): number {
  const limit = orNoLimit(stream?.consumer_limits?.max_ack_pending);
  const usual = plan.defaultAckWindow ?? DEFAULT_MAX_ACK_PENDING;
  return plan.options.maxAckPending ?? Math.min(usual, limit);
}

/** Calls `write` with the ack window. Unless the user has chosen it, a refused one is lowered to the server's limit. */
export async function withinAckLimit<T>(
  chosen: number | undefined,
  ackWindow: number,
  write: (ackWindow: number) => Promise<T>,
): Promise<T> {
  try {
    return await write(ackWindow);
  } catch (error) {
    const limit = refusedAckWindow(error) ?? Infinity;
    if (chosen !== undefined || limit >= ackWindow) throw error;
    // The account's limit can be lower than the server's, which is checked first.
    return withinAckLimit(chosen, limit, write);
  }
}

// `max_deliver` and `backoff` stay off. They would interfere with the transport, which counts attempts and times
// retries.
export function changeableConfig(plan: ConsumerPlan, stream: NewStream | undefined, ackWindow: number): NewConsumer {
  const ackWait = ackWaitOf(plan.options);
  return {
    durable_name: plan.name,
    filter_subject: plan.filter,
    ack_wait: ackWait,
    max_ack_pending: ackWindow,
    max_deliver: -1,
    metadata: {
      ...plan.metadata,
      [SERVICE_METADATA]: plan.service,
      [FORMAT_METADATA]: FORMAT,
      ...(plan.instanceOf && { [BROADCAST_METADATA]: plan.instanceOf }),
    },
    // The threshold removes the consumer of a killed instance. One that was only disconnected recreates it at its
    // position.
    ...(plan.instanceOf && {
      inactive_threshold: Math.min(2 * ackWait, stream?.consumer_limits?.inactive_threshold || Infinity),
    }),
  };
}

export function startConfig(startAt: Exclude<StartAt, 'new'>): Partial<ConsumerConfig> {
  if (startAt === 'first') return { deliver_policy: 'all' };
  if (typeof startAt === 'number') return { deliver_policy: 'by_start_sequence', opt_start_seq: startAt };
  return { deliver_policy: 'by_start_time', opt_start_time: startAt.toISOString() };
}

/**
 * Describes the changes that the consumer needs.
 *
 * @throws JetStreamConfigurationError if no change can make it usable.
 */
export function consumerChanges(plan: ConsumerPlan, existing: ConsumerState, ackWindow: number): string[] {
  const { config } = checkUsable(plan, existing);
  const owner = config.metadata?.[SERVICE_METADATA];
  if (owner !== undefined && owner !== plan.service) {
    throw new JetStreamConfigurationError(
      `${plan.label}: the consumer ${plan.name} belongs to the service ${owner}, and each would get only some of the ` +
        'messages. Choose another `durable`, or set `bind: true` if they are meant to share the work.',
    );
  }
  const wanted = changeableConfig(plan, undefined, ackWindow);
  const fields = [
    ['ack_wait', formatNanos(config.ack_wait!), formatNanos(wanted.ack_wait!)],
    ['max_ack_pending', config.max_ack_pending, ackWindow],
    ['max_deliver', config.max_deliver, wanted.max_deliver],
    ['backoff', config.backoff?.map(formatNanos).join(', ') || 'none', 'none'],
    ['filter_subject', filtersOf(config).join(', '), nextFilters(config, plan.filter).filters.join(', ')],
    [`metadata.${SERVICE_METADATA}`, owner ?? 'none', plan.service],
  ] as const;
  return fields
    .filter(([, from, to]) => from !== to)
    .map(([field, from, to]) => `change \`${field}\` from ${from} to ${to}`);
}

async function update(broker: Broker, plan: ConsumerPlan, existing: ConsumerState): Promise<ConsumerState> {
  const { config } = existing;
  const { filters, former } = nextFilters(config, plan.filter);
  const write = async (ackWindow: number): Promise<ConsumerState> => {
    if (consumerChanges(plan, existing, ackWindow).length === 0) return existing;
    const wanted = changeableConfig(plan, undefined, ackWindow);
    return broker.updateConsumer(plan.stream, {
      ...wanted,
      metadata: { ...config.metadata, ...wanted.metadata, ...(former && { [FORMER_FILTERS_METADATA]: former }) },
      backoff: undefined,
      filter_subject: filters.length === 1 ? filters[0] : undefined,
      filter_subjects: filters.length > 1 ? filters : undefined,
    });
  };
  const chosen = plan.options.maxAckPending;
  if (chosen !== undefined) return write(chosen);
  // Only an update would show whether the default was lowered to the server's limit.
  if (!broker.mayProvision) return write(config.max_ack_pending!);
  return withinAckLimit(chosen, ackWindowOf(plan, (await broker.stream(plan.stream))?.config), write);
}

/**
 * Returns the consumer's next filters. A new filter replaces the old one. A former filter comes from an old instance
 * that restarts during a deploy, so it is only added. Removing the new filter would skip its messages permanently.
 */
function nextFilters(config: ConsumerConfig, filter: string): { filters: string[]; former?: string } {
  const present = filtersOf(config);
  const former = config.metadata?.[FORMER_FILTERS_METADATA]?.split(' ') ?? [];
  if (former.includes(filter)) return { filters: widen(present, [filter]) };
  const replaced = present.filter((old) => old !== filter && !former.includes(old));
  return { filters: [filter], former: [...former, ...replaced].slice(-MAX_FORMER_FILTERS).join(' ') };
}

export function checkBound(plan: ConsumerPlan, existing: ConsumerState | undefined): ConsumerState {
  const { label, name, stream, filter } = plan;
  if (!existing) {
    throw new JetStreamConfigurationError(
      `${label}: \`bind\` is set, but stream ${stream} has no consumer ${name}. Create it, or remove \`bind\`.`,
    );
  }
  const filters = filtersOf(existing.config);
  if (!filters.some((other) => overlaps(other, filter))) {
    throw new JetStreamConfigurationError(
      `${label}: the bound consumer ${name} delivers ${filters.join(', ')}, and so never ${filter}. Correct the subject or \`durable\`.`,
    );
  }
  return checkUsable(plan, existing);
}

function checkUsable({ label, name }: ConsumerPlan, existing: ConsumerState): ConsumerState {
  const {
    deliver_subject: pushesTo,
    ack_policy: acks,
    headers_only: headersOnly,
    priority_groups: groups,
  } = existing.config;
  const flaw =
    (pushesTo && 'is a push consumer') ||
    (acks !== 'explicit' && `has the ack policy '${acks}'`) ||
    (headersOnly && 'delivers headers only') ||
    (groups?.length && 'has priority groups');
  if (!flaw) return existing;
  throw new JetStreamConfigurationError(
    `${label}: the consumer ${name} ${flaw}, but a plain pull consumer with explicit acks is needed. ` +
      "Give the handler a new `durable`, with `startAt` set to the old one's position.",
  );
}
