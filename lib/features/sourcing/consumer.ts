import {
  type Broker,
  type ConsumerState,
  failedWith,
  type NewConsumer,
  type StreamState,
} from '../../broker/broker.js';
import { orNoLimit } from '../../broker/limits.js';
import { JetStreamConfigurationError } from '../../core/errors.js';
import { filtersOf, withinAckLimit } from '../../core/topology/consumers.js';
import { SERVICE_METADATA } from '../../core/topology/names.js';
import { sourcesOf } from '../../core/topology/sources.js';
import { filterConfig, type Link, sameFilters } from './link.js';
import type { SourceRecord } from './records.js';

export const DEFAULT_MAX_ACK_PENDING = 1000;

export function isNarrow({ config }: ConsumerState): boolean {
  return config.max_ack_pending === 1;
}

/** Creates the sourcing consumer. If another instance created it first, returns that one. */
export async function createConsumer(link: Link, origin: StreamState, config: NewConsumer): Promise<ConsumerState> {
  const { api, source } = link;
  const create = (ackWindow: number): Promise<ConsumerState> =>
    api.createConsumer(source.name, { ...config, max_ack_pending: ackWindow });
  const ackWindow = link.startsNarrow ? 1 : maxAckPending(config, origin);
  const created = await withinAckLimit(config.max_ack_pending, ackWindow, create).catch(async (error: unknown) => {
    const rival = failedWith(error, 'refused') && (await api.consumer(source.name, config.durable_name));
    if (rival) return rival;
    throw refusal(link, error);
  });
  if (created.config.ack_policy === 'flow_control') return created;
  throw new JetStreamConfigurationError(
    `The consumer ${created.name} on ${link.originLabel} came back with the ack policy '${created.config.ack_policy}', ` +
      "and not 'flow_control'. Remove it, and upgrade all of the origin's servers to 2.14 or later.",
  );
}

/** Applies a changed filter or limit. A consumer that this service did not create is left unchanged. */
export async function updateConsumer(link: Link, origin: StreamState, present: ConsumerState): Promise<ConsumerState> {
  const { api, source, filters, wanted } = link;
  if (!wanted) return present;
  const write = async (ackWindow: number): Promise<ConsumerState> => {
    if (sourcingConsumerChanges(link, present, ackWindow).length === 0) return present;
    return api.updateConsumer(source.name, {
      durable_name: present.name,
      max_ack_pending: ackWindow,
      ...filterConfig(filters),
    });
  };
  const staysNarrow = link.startsNarrow && isNarrow(present) && present.ackFloor === 0;
  try {
    return await withinAckLimit(wanted.max_ack_pending, staysNarrow ? 1 : maxAckPending(wanted, origin), write);
  } catch (error) {
    throw refusal(link, error);
  }
}

/**
 * Describes the changes that the consumer needs. Unless `limit` is given, a default ack window that the server may have
 * lowered counts as right.
 */
export function sourcingConsumerChanges(
  { filters, wanted, service }: Link,
  { config }: ConsumerState,
  limit = wanted?.max_ack_pending ?? Math.min(config.max_ack_pending!, DEFAULT_MAX_ACK_PENDING),
): string[] {
  if (config.metadata?.[SERVICE_METADATA] !== service) return [];
  const present = config.max_ack_pending!;
  return [
    ...(present === limit ? [] : [`change \`max_ack_pending\` from ${present} to ${limit}`]),
    ...(sameFilters(filters, filtersOf(config))
      ? []
      : [`change \`filter_subject\` from ${filtersOf(config).join(', ')} to ${filters.join(', ')}`]),
  ];
}

/** Returns the origin's last sequence that was copied, or `undefined` if the copy does not show it. */
export async function copiedUpTo(
  broker: Broker,
  { link, copy, record }: { link: Link; copy: StreamState | undefined; record: SourceRecord | undefined },
): Promise<number | undefined> {
  if (!copy) return undefined;
  if (copy.lastSequence === 0) return record?.settledUpTo;
  return placeInOrigin(broker, link, copy, copy.lastSequence);
}

/** Returns the origin's sequence for that message of the copy, or `undefined` if the copy does not show it. */
export async function placeInOrigin(
  broker: Broker,
  link: Link,
  copy: StreamState,
  seq: number,
): Promise<number | undefined> {
  if (link.isMirror) return seq;
  // Two sources with the same origin name cannot be told apart: the header has their domain and consumer only as the
  // server's own hashes.
  if (sourcesOf(copy.config).filter(({ name }) => name === link.source.name).length > 1) return undefined;
  const message = await broker.readHead(link.stream, { seq });
  const [from, sequence] = message?.headers.values('Nats-Stream-Source').at(-1)?.split(' ') ?? [];
  return from?.split(':')[0] === link.source.name ? Number(sequence) : undefined;
}

/**
 * Returns the same configuration, starting after that sequence. A work queue always starts at its beginning: it holds
 * only unfinished messages, and allows no other start.
 */
export function startingAfter(config: NewConsumer, origin: StreamState, sequence: number): NewConsumer {
  const isAll = sequence === 0 || origin.config.retention === 'workqueue';
  return {
    ...config,
    deliver_policy: isAll ? 'all' : 'by_start_sequence',
    opt_start_seq: isAll ? undefined : sequence + 1,
    opt_start_time: undefined,
  };
}

function maxAckPending(config: NewConsumer, origin: StreamState): number {
  const cap = orNoLimit(origin.config.consumer_limits?.max_ack_pending);
  return config.max_ack_pending ?? Math.min(DEFAULT_MAX_ACK_PENDING, cap);
}

function refusal({ source, originLabel }: Link, error: unknown): unknown {
  if (!failedWith(error, 'refused')) return error;
  return new JetStreamConfigurationError(
    `The server refuses the consumer ${source.consumer?.name} on ${originLabel}: ${error.message}. Correct the source.`,
  );
}
