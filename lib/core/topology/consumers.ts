import {
  type Broker,
  type ConsumerConfig,
  type ConsumerState,
  failedWith,
  type IsNeeded,
  type NewConsumer,
} from '../../broker/broker.js';
import { JetStreamConfigurationError } from '../errors.js';
import type { RouteOptions, StartAt } from '../config/route-options.js';
import { toMillis, toNanos } from '../../util/duration.js';
import { overlaps, widen } from '../../util/subject.js';
import { BROADCAST_METADATA, FORMAT, FORMAT_METADATA, FORMER_FILTERS_METADATA, SERVICE_METADATA } from './names.js';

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
    if (!failedWith(error, 'refused')) throw error;
    throw new JetStreamConfigurationError(
      `${label}: the server refuses the consumer ${name} on stream ${stream}: ${error.message}. A consumer is never ` +
        "deleted to apply a change. Correct the handler's subject or options, or give it another `durable`.",
    );
  }
}

/** Creates the consumer. If another instance created it first, returns that one. */
export async function createConsumer(broker: Broker, plan: ConsumerPlan, startAt: StartAt): Promise<ConsumerState> {
  const config = {
    ...(await changeableConfig(broker, plan)),
    ack_policy: 'explicit' as const,
    // 'new' becomes a sequence, because the server cannot reset a consumer that starts at 'new' to a sequence.
    ...startConfig(startAt === 'new' ? ((await broker.stream(plan.stream))?.lastSequence ?? 0) + 1 : startAt),
  };
  try {
    return await broker.createConsumer(plan.stream, config);
  } catch (error) {
    const createdByOther = failedWith(error, 'refused') && (await broker.consumer(plan.stream, plan.name));
    if (createdByOther) return createdByOther;
    throw error;
  }
}

// `max_deliver` and `backoff` stay off. They would interfere with the transport, which counts attempts and times
// retries.
async function changeableConfig(broker: Broker, plan: ConsumerPlan): Promise<NewConsumer> {
  const streamCap = async (): Promise<number> => {
    const cap = (await broker.stream(plan.stream))?.config.consumer_limits?.max_ack_pending ?? 0;
    return cap > 0 ? cap : Infinity;
  };
  const ackWait = toNanos(toMillis(plan.options.ackWait ?? '30s'));
  return {
    durable_name: plan.name,
    filter_subject: plan.filter,
    ack_wait: ackWait,
    max_ack_pending: plan.options.maxAckPending ?? Math.min(DEFAULT_MAX_ACK_PENDING, await streamCap()),
    max_deliver: -1,
    metadata: {
      ...plan.metadata,
      [SERVICE_METADATA]: plan.service,
      [FORMAT_METADATA]: FORMAT,
      ...(plan.instanceOf && { [BROADCAST_METADATA]: plan.instanceOf }),
    },
    // The threshold removes the consumer of a killed instance. One that was only disconnected recreates it at its
    // position.
    ...(plan.instanceOf && { inactive_threshold: 2 * ackWait }),
  };
}

function startConfig(startAt: Exclude<StartAt, 'new'>): Partial<ConsumerConfig> {
  if (startAt === 'first') return { deliver_policy: 'all' };
  if (typeof startAt === 'number') return { deliver_policy: 'by_start_sequence', opt_start_seq: startAt };
  return { deliver_policy: 'by_start_time', opt_start_time: startAt.toISOString() };
}

async function update(broker: Broker, plan: ConsumerPlan, existing: ConsumerState): Promise<ConsumerState> {
  const { config } = checkUsable(plan, existing);
  const owner = config.metadata?.[SERVICE_METADATA];
  if (owner !== undefined && owner !== plan.service) {
    throw new JetStreamConfigurationError(
      `${plan.label}: the consumer ${plan.name} belongs to the service ${owner}, and each would get only some of the ` +
        'messages. Choose another `durable`, or set `bind: true` if they are meant to share the work.',
    );
  }
  const wanted = await changeableConfig(broker, plan);
  const { filters, former } = nextFilters(config, plan.filter);
  const fields = ['ack_wait', 'max_ack_pending', 'max_deliver'] as const;
  const same =
    fields.every((field) => config[field] === wanted[field]) && String(filters) === String(filtersOf(config));
  if (owner && same && !config.backoff?.length) return existing;
  return broker.updateConsumer(plan.stream, {
    ...wanted,
    metadata: {
      ...config.metadata,
      ...wanted.metadata,
      ...(former && { [FORMER_FILTERS_METADATA]: former }),
    },
    backoff: undefined,
    filter_subject: filters.length === 1 ? filters[0] : undefined,
    filter_subjects: filters.length > 1 ? filters : undefined,
  });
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

function checkBound(plan: ConsumerPlan, existing: ConsumerState | undefined): ConsumerState {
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
