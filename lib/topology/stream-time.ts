import type { Broker, StoredMessage, StreamState } from '../broker/broker.js';
import { NANOS_PER_MILLI } from '../util/duration.js';

/** Before this version, a restart after an update can move the `created` time of a stream or a consumer forward. */
export const KEEPS_CREATED = '2.15';

export function storedAtOf({ storedAt }: Pick<StoredMessage, 'storedAt'>): number {
  return Number(BigInt(storedAt) / BigInt(NANOS_PER_MILLI));
}

/**
 * Returns true if the stream is known to be the one that was seen with that `created` time: the time is the same, or it
 * has moved forward past a message that the stream stored. Otherwise the stream may have been recreated.
 */
export function isSameStream({ created, firstStoredAt, lastStoredAt }: StreamState, knownCreated: string): boolean {
  if (created === knownCreated) return true;
  const time = Date.parse(created);
  return Date.parse(knownCreated) < time && (firstStoredAt ?? lastStoredAt ?? Infinity) < time;
}

/**
 * Returns true if a stream that fails `isSameStream` proves to be a new one, given a sequence that it had reached before
 * its `created` time: it has not got that far, or it has a later message in such a place.
 */
export function reusesSequences({ messages, firstSequence, lastSequence }: StreamState, reached: number): boolean {
  return lastSequence < reached || (messages > 0 && firstSequence <= reached);
}

/** Returns the sequence from which all messages were stored at that time, in milliseconds, or later. */
export async function sequenceAt(broker: Broker, stream: StreamState, time: number): Promise<number> {
  const { config, firstSequence, lastSequence } = stream;
  let [low, high, found] = [Math.max(firstSequence, 1), lastSequence + 1, lastSequence + 1];
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    const message = await broker.read(config.name, { next_by_subj: '>', seq: middle });
    if (message && storedAtOf(message) < time) low = message.sequence + 1;
    else [high, found] = [middle, message?.sequence ?? found];
  }
  return found;
}
