import type { Broker, StreamState } from '../../broker/broker.js';

/** The largest list of gaps to ask for. It holds about half a million. */
const MAX_REPLY_BYTES = 4 * 1024 * 1024;

/** Returns which of the entries the stream no longer holds, or `undefined` if the server cannot list its gaps. */
export async function removedEntries(
  broker: Broker,
  { config, firstSequence, lastSequence, messages, link }: StreamState,
  entries: ReadonlyMap<number, unknown>,
): Promise<number[] | undefined> {
  const gapCount = messages > 0 ? lastSequence - firstSequence + 1 - messages : 0;
  // A reply above `max_payload` closes a leaf node's link, and the gaps can grow before the server answers.
  const maxBytes = link === 'none' ? MAX_REPLY_BYTES : broker.maxPayload / 2;
  if (gapCount * (String(lastSequence).length + 1) > maxBytes) return undefined;
  const gaps =
    gapCount > 0
      ? await broker.gaps?.(config.name)
      : { firstSequence: messages > 0 ? firstSequence : Infinity, removed: [] };
  if (!gaps) return undefined;
  const removed = gaps.removed.filter((entry) => entries.has(entry));
  for (const entry of entries.keys()) {
    if (entry >= gaps.firstSequence) break;
    removed.push(entry);
  }
  return removed;
}
