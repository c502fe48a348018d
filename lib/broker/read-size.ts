import { BrokerError } from './broker-error.js';

/** The metadata of a stream whose messages all fit in `readableBytes`, because the library wrote them that way. */
export const SMALL_RECORDS_METADATA = 'njs.small-records';

/** More than the JSON around a message in the reply to a read, with the longest subject. */
const ENVELOPE_BYTES = 5 * 1024;

/**
 * Returns the size of the largest message, headers included, whose Base64 reply to a read fits in `max_payload`. A
 * client accepts a larger reply, but a leaf node closes its link for all of its clients.
 */
export function readableBytes(maxPayload: number): number {
  return Math.floor(((maxPayload - Math.min(ENVELOPE_BYTES, maxPayload / 4)) * 3) / 4);
}

const unsafeReads = new WeakSet<object>();

/** Returns the error for a read that was not sent, because its reply could close a leaf node's link. */
export function unsafeRead(stream: string, fix: string): BrokerError {
  const what = `the stream ${stream} is behind a leaf-node link, which a reply over max_payload would close`;
  const error = new BrokerError('refused', `${what}, so its message was not read. ${fix}`);
  unsafeReads.add(error);
  return error;
}

/** Returns true for an error from `unsafeRead`. */
export function isUnsafeRead(error: unknown): boolean {
  return error instanceof BrokerError && unsafeReads.has(error);
}
