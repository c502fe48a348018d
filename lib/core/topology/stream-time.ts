import type { Broker, StoredMessage, StreamState } from '../../broker/broker.js';
import { NANOS_PER_MILLI } from '../../util/duration.js';

/** Before this version, a restart after an update can move the `created` time of a stream or a consumer forward. */
export const KEEPS_CREATED = '2.15';

export function storedAtOf({ storedAt }: Pick<StoredMessage, 'storedAt'>): number {
  return Number(BigInt(storedAt) / BigInt(NANOS_PER_MILLI));
}

/**
 * Returns true if the stream is known to be the one that was seen with that `created` time: the time is the same, or it
 * has moved forward past a message that the stream stored. Otherwise the stream may have been recreated.
 */
export function isSameStream(stream: StreamState, knownCreated: string): boolean {
  if (stream.created === knownCreated) return true;
  // A mirror's messages keep their origin's times, so they say nothing about the mirror's own age.
  return !stream.config.mirror && Date.parse(knownCreated) < Date.parse(stream.created) && predatesCreation(stream);
}

/**
 * Returns true if the stream is known to be a new one. `reached` is a sequence that was seen before its `created` time.
 * The stream is new if it has not reached that sequence, or if it has a newer message at or below it.
 */
export function reusesSequences(stream: StreamState, reached: number): boolean {
  const { messages, firstSequence, lastSequence } = stream;
  return lastSequence < reached || (messages > 0 && firstSequence <= reached && !predatesCreation(stream));
}

function predatesCreation({ created, firstStoredAt, lastStoredAt }: StreamState): boolean {
  return (firstStoredAt ?? lastStoredAt ?? Infinity) < Date.parse(created);
}

/** Returns the first sequence that was stored at or after `time`, which is in milliseconds. */
export async function sequenceAt(broker: Broker, stream: StreamState, time: number): Promise<number> {
  const { config, firstSequence, lastSequence } = stream;
  let low = Math.max(firstSequence, 1);
  let high = lastSequence + 1;
  let found = lastSequence + 1;
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    const message = await broker.readHead(config.name, { next_by_subj: '>', seq: middle });
    if (message && storedAtOf(message) < time) low = message.sequence + 1;
    else {
      high = middle;
      found = message?.sequence ?? found;
    }
  }
  return found;
}
