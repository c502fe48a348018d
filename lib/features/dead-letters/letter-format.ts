import { createHash } from 'node:crypto';
import type { StoredMessage } from '../../broker/broker.js';
import { headersFrom, markReceived } from '../../broker/headers.js';
import type { Delivery } from '../../core/delivery/delivery.js';
import * as shape from '../../util/shape.js';
import { digest } from '../../util/text.js';
import type { Position } from '../../core/retries/attempt-store.js';

export type Original = Pick<Delivery, 'subject' | 'headers' | 'data'>;

/** The first line of a `Letter`. */
export interface Head extends Position {
  v: 1;
  generation: number;
  /** Set if the original was too large, and is stored in separate messages. Older records have no checksum. */
  parts?: { count: number; size: number; checksum?: string };
}

/** A message in a `MessageStore`, with its head parsed: a dead letter, a redriven one, or a backlog entry. */
export interface Letter<H extends Head> {
  readonly head: H;
  /** Its sequence in the store's stream. */
  readonly entry: number;
  readonly rest: Uint8Array;
}

/** A message in a `MessageStore` whose head cannot be parsed. */
export interface CorruptLetter {
  readonly head?: undefined;
  readonly entry: number;
  readonly address: string;
  readonly message: StoredMessage;
}

/** The first line of the original message. The payload bytes follow it. */
interface OriginalHead {
  subject: string;
  headers: [string, string[]][];
}

/** This limit bounds the reads for a head with a corrupt count. It is far more than any message needs. */
const MAX_PARTS = 10_000;
const NEWLINE = 0x0a;
const text = new TextDecoder();

export const HEAD_FIELDS = {
  stream: shape.text,
  consumer: shape.text,
  sequence: shape.count,
  storedAt: shape.text,
  generation: shape.count,
  parts: shape.optional(
    shape.object({ count: (count) => shape.count(count) && (count as number) <= MAX_PARTS, size: shape.count }),
  ),
};

const ORIGINAL_HEAD = shape.object({
  subject: shape.text,
  headers: shape.listOf(shape.pair(shape.text, shape.listOf(shape.text))),
});

export function headOf({ stream, consumer, sequence, storedAt, generation = 0 }: Position): Head {
  return { v: 1, stream, consumer, sequence, storedAt, generation };
}

export function keyOf({ stream, consumer, sequence, storedAt, generation }: Head): string {
  return digest(32, stream, consumer, String(sequence), storedAt, String(generation));
}

/** Returns the id by which operators name a dead letter. */
export function letterId(letter: Omit<Letter<Head>, 'rest'> | CorruptLetter): string {
  return `${letter.entry}-${letter.head ? keyOf(letter.head).slice(0, 8) : digest(8, letter.message.storedAt)}`;
}

/** Returns the id that a backlog entry has as a dead letter while its key is parked. */
export function parkedLetterId(letter: Omit<Letter<Head>, 'rest'> | CorruptLetter): string {
  return `p${letterId(letter)}`;
}

export function checksum(bytes: Uint8Array): string {
  return createHash('sha256').update(bytes).digest('hex').slice(0, 16);
}

export function encodeOriginal({ subject, headers, data }: Original): Buffer {
  return joinLine({ subject, headers: [...headers] }, data);
}

/** Returns `undefined` if the bytes are corrupt. */
export function decodeOriginal({ parts }: Head, bytes: Uint8Array): Original | undefined {
  if (parts?.checksum !== undefined && parts.checksum !== checksum(bytes)) return undefined;
  const lines = splitLine<OriginalHead>(bytes, ORIGINAL_HEAD);
  if (!lines) return undefined;
  const [{ subject, headers }, data] = lines;
  return { subject, headers: markReceived(headersFrom(headers)), data };
}

export function joinLine(line: Head | OriginalHead, rest: Uint8Array = new Uint8Array(0)): Buffer {
  return Buffer.concat([Buffer.from(`${JSON.stringify(line)}\n`), rest]);
}

/** Returns `undefined` unless the first line is JSON of that shape. */
export function splitLine<T>(bytes: Uint8Array, lineShape: shape.Shape): [T, Uint8Array] | undefined {
  const end = bytes.indexOf(NEWLINE);
  const line = end < 0 ? undefined : shape.parse<T>(text.decode(bytes.subarray(0, end)), lineShape);
  return line === undefined ? undefined : [line, bytes.subarray(end + 1)];
}
