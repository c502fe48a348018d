import { digest } from '../../util/text.js';

/** An index entry holds about 2,700 bytes. */
const LONGEST_KEY = 500;

/** The inside of the JSON string, as a text column can hold neither NUL nor half of a surrogate pair. */
export function toStored(text: string): string {
  return JSON.stringify(text).slice(1, -1);
}

/** A key that was hashed stays as it is. */
export function fromStored(stored: string): string {
  return stored.startsWith('\\#') ? stored : (JSON.parse(`"${stored}"`) as string);
}

/** Text of any length as a key. No JSON escape begins with `\#` or `\=`, so the kinds cannot meet. */
export function toStoredKey(text: string): string {
  const stored = toStored(text);
  return stored.length <= LONGEST_KEY ? stored : `\\#${digest(64, text)}`;
}

/** A handler's own idempotency key, kept apart from message ids. */
export function toStoredOwnKey(text: string): string {
  return `\\=${toStoredKey(text)}`;
}

export function toBase64({ buffer, byteOffset, byteLength }: Uint8Array): string {
  return Buffer.from(buffer, byteOffset, byteLength).toString('base64');
}
