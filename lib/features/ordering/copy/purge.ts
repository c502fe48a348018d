import type { Broker, ConsumerState, StreamState } from '../../../broker/broker.js';
import { partitionFilter } from '../layout.js';
import { boundOf } from './bound.js';
import { isAtLeast } from '../../../core/topology/server-version.js';

/**
 * Filters that together match every message, but that neither contain a partition's filter nor lie within one. A purge
 * with them leaves the consumers alone. From 2.10.22 to 2.11.8, a purge that touches a consumer makes it permanently
 * drop the messages that it has just failed to deliver, for example to a worker that died.
 */
const CONSUMER_SAFE_FILTERS = ['*.*', '*.*.>'];
/** A purge by filter reads the whole stream, so it waits until it can remove this share of the messages. */
const MIN_SHARE_TO_PURGE = 0.1;

/** A bounded stream whose unpurged part is above this share of its bound is also purged partition by partition. */
const CROWDED_SHARE = 0.5;

/**
 * Removes the messages that every partition has settled from the partition stream. With `isUrgent`, it does so however
 * few they are.
 */
export async function purgeSettled(
  broker: Broker,
  copy: StreamState,
  partitions: number,
  isUrgent = false,
): Promise<void> {
  const { config, lastSequence, messages } = copy;
  // An offline consumer is left out, and so counts as having settled nothing.
  const consumers = await broker.consumers(config.name, () => false);
  // The first unsettled message is read from the stream, because a consumer's own count can be out of date.
  const firstUnsettled = Array.from({ length: partitions }, async (_, partition) => {
    const filter = partitionFilter(partition);
    const consumer = consumers.find((each) => each.config.filter_subject === filter);
    const settledUpTo = consumer ? await confirmSettled(broker, copy, consumer) : 0;
    return (await broker.readHead(config.name, { next_by_subj: filter, seq: settledUpTo + 1 }))?.sequence ?? Infinity;
  });
  // The newest message is kept, because after a restart the server uses it to find its position in the origin.
  const keepFromEach = (await Promise.all(firstUnsettled)).map((sequence) => Math.min(sequence, lastSequence));
  const keepFrom = Math.min(...keepFromEach);
  if (isAtLeast(copy.serverVersion, '2.12')) {
    if (keepFrom > 1) await broker.purge(config.name, keepFrom);
    return purgePastSlowPartitions(broker, copy, keepFromEach);
  }
  const kept = lastSequence - keepFrom + 1;
  if (keepFrom <= 1 || kept >= messages || (kept > messages * (1 - MIN_SHARE_TO_PURGE) && !isUrgent)) return;
  for (const filter of CONSUMER_SAFE_FILTERS) await broker.purge(config.name, keepFrom, filter);
}

/**
 * Returns the sequence up to which the consumer has settled all messages. For a moment, a new leader knows its position
 * but counts no unsettled messages. The list of consumers does not check for that, and a reading of one consumer does.
 */
async function confirmSettled(broker: Broker, { config }: StreamState, listed: ConsumerState): Promise<number> {
  if (config.num_replicas <= 1 || listed.unsettled > 0) return listed.settledUpTo;
  return (await broker.consumer(config.name, listed.name))?.settledUpTo ?? 0;
}

/** Without this, one long job would keep all later messages in a bounded stream, and so stop the other partitions. */
async function purgePastSlowPartitions(broker: Broker, copy: StreamState, keepFromEach: number[]): Promise<void> {
  const isCrowded = (state: StreamState | undefined): boolean => (state?.bytes ?? 0) > boundOf(copy) * CROWDED_SHARE;
  const { name } = copy.config;
  if (!isCrowded(copy) || !isCrowded(await broker.stream(name))) return;
  const slowest = Math.min(...keepFromEach);
  const worthwhile = slowest + (copy.lastSequence - slowest) * MIN_SHARE_TO_PURGE;
  for (const [partition, keepFrom] of keepFromEach.entries()) {
    if (keepFrom > worthwhile) await broker.purge(name, keepFrom, partitionFilter(partition));
  }
}
