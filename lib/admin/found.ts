import type { CorruptRecord } from '../broker/corrupt-record.js';
import type { Entry } from '../broker/key-value.js';
import type { CorruptLetter, Head, Letter } from '../features/dead-letters/letter-format.js';
import type { Failure } from '../features/dead-letters/store.js';
import type { BacklogHead, BlockedKeyRecord } from '../features/ordering/keys/order-store.js';
import type { BatchLimits } from '../util/batches.js';
import { show } from '../util/text.js';

/** A dead letter in the dead-letter stream. */
export interface FoundOrdinary {
  readonly id: string;
  readonly letter: Letter<Head & Failure>;
  readonly blockedKey?: undefined;
}

/** A backlog entry of a parked key. */
export interface FoundParked {
  readonly id: string;
  readonly letter: Letter<BacklogHead>;
  readonly blockedKey: Entry<BlockedKeyRecord>;
}

/** A dead letter whose head cannot be read. It can only be discarded. */
export interface FoundCorrupt {
  readonly id: string;
  readonly letter: CorruptLetter;
  readonly corrupt: CorruptRecord;
  readonly blockedKey?: undefined;
}

/** A dead letter whose parts, if it has any, have not been read. */
export type Found = FoundOrdinary | FoundParked | FoundCorrupt;

/** The most dead letters that one call works on at the same time, by default and at all. */
export const BATCH_SIZE = 128;
/** The most bytes that one call works on at the same time, apart from the last dead letter of a batch. */
export const BATCH_BYTES = 4 * 1024 * 1024;

/** Returns the limits of a batch of dead letters. */
export function batchLimits(maxCount = BATCH_SIZE): BatchLimits<Found> {
  return { maxCount, maxBytes: BATCH_BYTES, bytesOf: ({ letter }) => bytesOf(letter) };
}

/** Returns the most memory that the record needs once it is opened. */
export function bytesOf(letter: Letter<Head> | CorruptLetter): number {
  if (!letter.head) return letter.message.data.length;
  const { count = 0, size = 0 } = letter.head.parts ?? {};
  return letter.rest.length + count * size;
}

/** Returns true if the id names a backlog entry. */
export function isParkedId(id: string): boolean {
  return id.startsWith('p');
}

/**
 * Returns true if the entry's key has moved past its version, so that it will never run. Such an entry is discarded
 * already, and an interrupted discard has only left it in the stream.
 */
export function isPassed({ letter, blockedKey }: Found): boolean {
  return blockedKey !== undefined && letter.head.order < (blockedKey.value!.next ?? 0);
}

/** Returns why the message is a dead letter. Behind a parked key's failure, the reason is `parked`. */
export function failureOf(found: FoundOrdinary | FoundParked): Failure {
  if (!found.blockedKey) return found.letter.head;
  const { head } = found.letter;
  const { failure, key } = found.blockedKey.value!;
  if (failure?.order === head.order) return failure;
  const message = `The key ${show(key)} is parked: ${failure?.error.message}`;
  return {
    reason: 'parked',
    error: { name: 'Error', message, stack: '' },
    attempts: 0,
    failedAt: head.addedAt,
  };
}

/** Names the message of an ordinary dead letter. A replay can give one message several dead letters. */
export function messageOf({ consumer, sequence, storedAt }: Head): string {
  // `join` makes one flat string, which takes less memory than the pieces that a template keeps.
  return [consumer, sequence, storedAt].join(' ');
}
