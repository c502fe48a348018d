import { failedWith } from '../broker.js';
import {
  type AccountLimits,
  type Limits,
  orNoLimit,
  refusedAckWindow,
  refusedDuplicateWindow,
  type StorageLimits,
} from '../limits.js';
import type { JetStreamApi } from './api.js';

/** No stream or consumer has this name, so a request to update it changes nothing. */
const NOTHING = 'njs1-limit-probe';
/** A hundred years, in nanoseconds. */
const LONGEST_WINDOW = 3.15e18;

interface Tier {
  memory: number;
  storage: number;
  reserved_memory?: number;
  reserved_storage?: number;
  streams: number;
  limits: {
    max_memory: number;
    max_storage: number;
    max_streams: number;
    max_consumers: number;
    max_ack_pending: number;
    memory_max_stream_bytes: number;
    storage_max_stream_bytes: number;
    max_bytes_required: boolean;
  };
}

/** The server publishes only the account's limits. It names its own when it refuses a request that exceeds them. */
export class NatsLimits implements Limits {
  constructor(private readonly api: JetStreamApi) {}

  async account(): Promise<AccountLimits[]> {
    const info = await this.ask<Tier & { tiers?: Record<string, Tier> }>('$JS.API.INFO', '');
    if (!info || info instanceof Error) return [];
    if (!info.tiers) return [toLimits(info, undefined)];
    return Object.entries(info.tiers).map(([name, tier]) => toLimits(tier, Number(name.slice(1))));
  }

  async duplicateWindow(stream: string): Promise<number> {
    // The server checks the configuration before it finds that the names differ.
    const config = JSON.stringify({ name: NOTHING, duplicate_window: LONGEST_WINDOW });
    return refusedDuplicateWindow(await this.ask(`$JS.API.STREAM.UPDATE.${stream}`, config)) ?? Infinity;
  }

  /** The server names only the first limit that is exceeded, of its own, the account's and the stream's. */
  async ackWindow(stream: string, known = Infinity): Promise<number> {
    const config = { durable_name: NOTHING, ack_policy: 'explicit', max_ack_pending: Math.min(known, 2 ** 31 - 1) };
    const update = JSON.stringify({ stream_name: stream, action: 'update', config });
    const limit = refusedAckWindow(await this.ask(`$JS.API.CONSUMER.CREATE.${stream}.${NOTHING}`, update)) ?? known;
    return limit < known ? this.ackWindow(stream, limit) : known;
  }

  limitOpenPulls(count: number): void {
    this.api.connection.maxOpenPulls = count;
  }

  /** Returns the answer or the refusal, or `undefined` if this user may not ask. */
  private async ask<T>(subject: string, body: string): Promise<T | Error | undefined> {
    // The permission is tested first, because a denied request would be reported as an error.
    if (!(await this.api.mayPublish(subject))) return undefined;
    try {
      return await this.api.request<T>(subject, body);
    } catch (error) {
      if (!failedWith(error, 'refused', 'no-responders')) throw error;
      return error;
    }
  }
}

function toLimits({ limits, ...usage }: Tier, tier: number | undefined): AccountLimits {
  return {
    tier,
    requiresMaxBytes: limits.max_bytes_required,
    streams: usage.streams,
    maxStreams: orNoLimit(limits.max_streams),
    consumersPerStream: orNoLimit(limits.max_consumers),
    maxAckPending: orNoLimit(limits.max_ack_pending),
    file: toStorage(limits.max_storage, limits.storage_max_stream_bytes, usage.storage, usage.reserved_storage),
    memory: toStorage(limits.max_memory, limits.memory_max_stream_bytes, usage.memory, usage.reserved_memory),
  };
}

function toStorage(limit: number, perStream: number, used: number, reported = 0): StorageLimits {
  const total = limit < 0 ? Infinity : limit;
  // 2.10 adds -1 for each stream with no limit, to a number that cannot be negative.
  const reserved = Number.isSafeInteger(reported) ? reported : 0;
  return { total, reserved, free: Math.max(0, total - Math.max(used, reserved)), perStream: orNoLimit(perStream) };
}
