import * as check from '../../util/check.js';

/** Settings of each stream and key-value bucket that the library keeps for the service. */
export interface InternalStreamOptions {
  /**
   * The size limit of each one, in bytes. A full one refuses new entries, and drops none. Default: no limit, unless the
   * account requires one.
   */
  maxBytes?: number;
  /** Default `'file'`, unless the account has only memory storage. It cannot change once the streams exist. */
  storage?: 'file' | 'memory';
  /** Default: as many as the stream that the handlers read has. */
  replicas?: number;
  /** The cluster or the server tags that hold them. Default: those of the stream that the handlers read. */
  placement?: { cluster?: string; tags?: string[] };
}

/** @internal A smaller stream could not hold a few records with their errors. */
export const SMALLEST_INTERNAL_STREAM = 64 * 1024;

const text = check.is('a non-empty string', (value) => typeof value === 'string' && value !== '');

/** @internal */
export const checkInternalStreams = check.object({
  maxBytes: check.is(
    `a number of bytes from ${SMALLEST_INTERNAL_STREAM}, such as 64 * 1024 * 1024`,
    (value) => Number.isSafeInteger(value) && (value as number) >= SMALLEST_INTERNAL_STREAM,
  ),
  storage: check.oneOf('file', 'memory'),
  replicas: check.is('a whole number from 1 to 5', (value) => [1, 2, 3, 4, 5].includes(value as number)),
  placement: check.object({ cluster: text, tags: check.listOf(text) }),
});
