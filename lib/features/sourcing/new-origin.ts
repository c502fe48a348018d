import { type Broker, type ConsumerState, failedWith, type StreamState } from '../../broker/broker.js';
import { isUnsafeRead } from '../../broker/read-size.js';
import { isAtLeast } from '../../core/topology/server-version.js';
import { isSameStream, KEEPS_CREATED, reusesSequences, sequenceAt } from '../../core/topology/stream-time.js';
import { placeInOrigin } from './consumer.js';
import type { Link } from './link.js';
import type { SourceRecord } from './records.js';

/**
 * Whether the origin is a new stream. `unknown` means that its `created` time has changed, which a restart can cause,
 * and that nothing shows whether it is the same stream.
 */
export type OriginChange = 'recreated' | 'unknown' | undefined;

interface Ends {
  readonly link: Link;
  readonly copy: StreamState | undefined;
  readonly record: SourceRecord | undefined;
  readonly origin?: StreamState | undefined;
  readonly consumer?: ConsumerState | undefined;
}

/**
 * Returns `undefined` if the origin is the stream that the record was written for, or if the change makes the server
 * skip no message.
 */
export async function originChange(broker: Broker, ends: Ends): Promise<OriginChange> {
  const { link, copy, record, origin, consumer } = ends;
  if (origin && record?.isOriginNew) return 'recreated';
  if (!copy || !record || !origin || isSameStream(origin, record.originCreated)) return undefined;
  const created = Date.parse(origin.created);
  // An older consumer proves that the stream is the same, because a consumer is deleted with its stream.
  if (consumer && Date.parse(consumer.created) < created) return undefined;
  if (isAtLeast(origin.serverVersion, KEEPS_CREATED)) return 'recreated';
  try {
    const boundary = copy.messages > 0 ? await sequenceAt(broker, copy, created) : copy.lastSequence + 1;
    if (boundary <= 1) return undefined;
    const reached = await placeInOrigin(broker, link, copy, boundary - 1);
    if (reached === undefined) return 'unknown';
    return reusesSequences(origin, reached) ? 'recreated' : undefined;
  } catch (error) {
    // Only a source with a named consumer needs the permission to read its copy.
    if (failedWith(error, 'denied') || isUnsafeRead(error)) return 'unknown';
    throw error;
  }
}
