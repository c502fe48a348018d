import crypto from 'node:crypto';
import { inspect } from 'node:util';

// `crypto.hash` is twice as fast as `createHash`, but needs Node 20.12.
const sha256: (text: string) => string =
  typeof crypto.hash === 'function'
    ? (text) => crypto.hash('sha256', text)
    : (text) => crypto.createHash('sha256').update(text).digest('hex');

/** Returns hex digits of the SHA-256 of the parts as a JSON array. Never change it: stored names are built from it. */
export function digest(length: number, ...parts: string[]): string {
  return sha256(JSON.stringify(parts)).slice(0, length);
}

/** Escapes control characters, so that untrusted text is safe in one line of a log or a terminal. */
export function printable(text: string): string {
  return text.replace(/\p{Cc}/gu, (char) => `\\x${char.charCodeAt(0).toString(16).padStart(2, '0')}`);
}

/** Replaces the user and the password of each URL. Call it before the text is cut, which could remove the `@`. */
export function withoutPasswords(text: string): string {
  // A URL in JSON ends at its closing quote. The rest of that JSON may have an email address.
  return text.replace(/(?<=:\/\/)(?:(?!"[,}\]])[^\s/])+@/g, '***@');
}

/** Returns at most `limit` characters, with an ellipsis if the text was longer. */
export function clip(text: string, limit: number): string {
  return text.length <= limit ? text : `${text.slice(0, limit - 3).replace(/[\ud800-\udbff]$/, '')}...`;
}

/** Returns a short rendering of any value, for an error message. */
export function show(value: unknown): string {
  return inspect(value, { depth: 2, breakLength: Infinity, maxStringLength: 200, maxArrayLength: 10 });
}
