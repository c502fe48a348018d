import { parseDuration, toNanos } from '../util/duration.js';
import { ApiCode, failedWith } from './error-codes.js';

/** A consumer has several pulls open, so that the server fills one while others are on their way. */
export const MAX_OPEN_PULLS = 4;

/** What an account allows for one kind of storage, in bytes. `Infinity` means no limit. */
export interface StorageLimits {
  readonly total: number;
  /** The sum of the streams' `max_bytes`. */
  readonly reserved: number;
  /** What streams have neither reserved nor filled. */
  readonly free: number;
  readonly perStream: number;
}

/** What an account allows. `Infinity` means no limit. */
export interface AccountLimits extends Record<'file' | 'memory', StorageLimits> {
  /** The replica count of the streams that these limits are for. Without one, each replica counts against them. */
  readonly tier: number | undefined;
  readonly requiresMaxBytes: boolean;
  readonly streams: number;
  readonly maxStreams: number;
  readonly consumersPerStream: number;
  readonly maxAckPending: number;
}

/** Reads the limits that the server enforces. A limit that this NATS user may not read counts as none. */
export interface Limits {
  /** Returns the account's limits: one entry, one for each tier, or none if they cannot be read. */
  account(): Promise<AccountLimits[]>;
  /** Returns the longest duplicate window, in nanoseconds. It needs the permission to update that stream. */
  duplicateWindow(stream: string): Promise<number>;
  /** Returns the highest `max_ack_pending` on that stream. It needs the permission to create consumers there. */
  ackWindow(stream: string): Promise<number>;
  /** Lets each consumer have only that many pulls open, because each is a subscription. */
  limitOpenPulls(count: number): void;
}

/** Returns the limit, or `Infinity` for the 0 or -1 that the server reports for none. */
export function orNoLimit(limit = 0): number {
  return limit > 0 ? limit : Infinity;
}

/** Returns the server's longest duplicate window in nanoseconds, if that is why it refused a stream. */
export function refusedDuplicateWindow(error: unknown): number | undefined {
  if (!failedWith(error, 'refused')) return undefined;
  const millis = parseDuration(/^duplicates window .* server limit of (\S+)$/.exec(error.message)?.[1]);
  return millis && toNanos(millis);
}

/** Returns the highest `max_ack_pending`, if that is why the server refused a consumer. */
export function refusedAckWindow(error: unknown): number | undefined {
  return (failedWith(error, ApiCode.ackWindowTooLarge) && Number(/\d+$/.exec(error.message)?.[0])) || undefined;
}
