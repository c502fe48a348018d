import type { StoredMessage, StreamState } from '../../broker/broker.js';
import { storedAtOf } from '../../core/topology/stream-time.js';
import type { Head, Letter } from '../../features/dead-letters/letter-format.js';
import type { Cursor } from './query.js';
import type { Handler } from './scope.js';
import { beginningOf } from './streams.js';
import type { TracedHandler } from './types.js';

/** The places in which a message can be found. They are searched in this order. */
const PLACES = ['stream', 'copy', 'timer', 'backlog', 'dead', 'redrive'] as const;

export type Place = (typeof PLACES)[number];
export type RecordPlace = Extract<Place, 'backlog' | 'dead' | 'redrive'>;

/** A dead letter, a redrive or a backlog entry, without its message. */
export interface Kept extends Omit<Letter<Head>, 'rest'> {
  readonly place: RecordPlace;
}

/** A message that matches the trace. Unless its place is its stream or `timer`, the stream no longer has it. */
export interface Candidate extends Omit<StoredMessage, 'data'> {
  readonly place: Place;
  /** Its stream, unless that was deleted. */
  readonly origin: StreamState | undefined;
  /** The handler in whose copy or record it was found. */
  readonly holder?: Handler;
  readonly kept?: Kept;
}

/** What a handler has done with a message. */
export type Verdict = Omit<TracedHandler, 'service' | 'consumer'>;

/** A verdict, with the first of the handler's places that holds the message. */
export interface Finding {
  readonly verdict: Verdict;
  readonly heldAt?: Cursor | undefined;
}

/** Returns the id of a source, which sorts in the order of the search. */
export function sourceId(place: Place, owner: string | Handler): string {
  return `${PLACES.indexOf(place) + 1}.${typeof owner === 'string' ? owner : `${owner.service}.${owner.consumer}`}`;
}

/** Returns true if something that was stored at that time comes from an earlier stream of the same name. */
export function isOfEarlierStream(origin: StreamState | undefined, stored: Pick<StoredMessage, 'storedAt'>): boolean {
  return !origin || storedAtOf(stored) < beginningOf(origin);
}

/** Returns true if both name one message. Their times cannot be compared, because a copy has a time of its own. */
export function isSameMessage(
  message: Candidate,
  other: Pick<StoredMessage, 'stream' | 'sequence' | 'storedAt'>,
): boolean {
  const { stream, sequence, origin } = message;
  const isSameStream = isOfEarlierStream(origin, message) === isOfEarlierStream(origin, other);
  return stream === other.stream && sequence === other.sequence && isSameStream;
}

export function unknown(detail: string): Verdict {
  return { state: 'unknown', detail };
}
