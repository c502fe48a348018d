import { digest } from '../../util/text.js';

/** An index entry holds about 2,700 bytes. */
const LONGEST_KEY = 500;

/** Escapes text like the inside of a JSON string, because a text column cannot hold NUL or half of a surrogate pair. */
export function toStored(text: string): string {
  return JSON.stringify(text).slice(1, -1);
}

/** Reverses `toStored`. A hashed key is returned unchanged. */
export function fromStored(stored: string): string {
  return stored.startsWith('\\#') ? stored : (JSON.parse(`"${stored}"`) as string);
}

/**
 * Turns text of any length into a key, hashed if it is long. No JSON escape begins with `\#` or `\=`, so the kinds of
 * key cannot collide.
 */
export function toStoredKey(text: string): string {
  const stored = toStored(text);
  return stored.length <= LONGEST_KEY ? stored : `\\#${digest(64, text)}`;
}

/** Encodes a handler's own idempotency key, so that it cannot collide with a message id. */
export function toStoredOwnKey(text: string): string {
  return `\\=${toStoredKey(text)}`;
}

export function toBase64({ buffer, byteOffset, byteLength }: Uint8Array): string {
  return Buffer.from(buffer, byteOffset, byteLength).toString('base64');
}
