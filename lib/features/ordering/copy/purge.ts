import type { Broker, StreamState } from '../../../broker/broker.js';
import { partitionFilter } from '../layout.js';
import { isAtLeast } from '../../../core/topology/server-version.js';

/**
 * From 2.10.22 to 2.11.8, a purge that touches a consumer makes it drop for good the messages that it had just failed
 * to deliver, as to a worker that died. These filters match every message, and neither contains nor lies in a partition's,
 * so the server leaves the consumers alone.
 */
const PAST_THE_CONSUMERS = ['*.*', '*.*.>'];
/** A purge by filter reads the whole stream, so it waits until that pays. */
const LEAST_SHARE_TO_PURGE = 0.1;

/** Removes from the partition stream what every partition has settled. */
export async function purgeSettled(broker: Broker, copy: StreamState, partitions: number): Promise<void> {
  const { config, lastSequence, messages } = copy;
  const consumers = await broker.consumers(config.name);
  // The stream is asked what is left, as a consumer's own count trails behind it.
  const firstUnsettled = Array.from({ length: partitions }, async (_, partition) => {
    const filter = partitionFilter(partition);
    const settledUpTo = consumers.find((each) => each.config.filter_subject === filter)?.settledUpTo ?? 0;
    return (await broker.read(config.name, { next_by_subj: filter, seq: settledUpTo + 1 }))?.sequence ?? Infinity;
  });
  // The newest message stays: after a restart the server finds its place in the origin from it.
  const keepFrom = Math.min(lastSequence, ...(await Promise.all(firstUnsettled)));
  if (keepFrom <= 1) return;
  if (isAtLeast(broker.serverVersion, '2.12')) return broker.purge(config.name, keepFrom);
  const kept = lastSequence - keepFrom + 1;
  if (kept > messages * (1 - LEAST_SHARE_TO_PURGE)) return;
  for (const filter of PAST_THE_CONSUMERS) await broker.purge(config.name, keepFrom, filter);
}
