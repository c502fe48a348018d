import { ApiCode, type Broker, failedWith, isUnplaceable, type NewStream } from '../../broker/broker.js';
import { type AccountLimits, refusedDuplicateWindow } from '../../broker/limits.js';
import { clamp } from '../../util/duration.js';
import { SMALLEST_INTERNAL_STREAM } from '../config/internal-streams.js';

/**
 * The size of a stream that has none, on an account that requires one. It is no power of two, because several of those
 * would reserve a server of a usual size to its last byte, and leave nothing for the next stream.
 */
export const DEFAULT_MAX_BYTES = 60 * 1024 * 1024;
/** A stream that is created by itself leaves most of the account's free storage to those that come later. */
const SHARE_OF_FREE_STORAGE = 1 / 8;
const SIZE_REFUSALS = [ApiCode.storageNotReservable, ApiCode.memoryNotReservable, ApiCode.maxBytesTooLarge];

/** The values in a stream's configuration that the library chose, and may change to fit the server's limits. */
export interface Leeway {
  /** `max_bytes` may shrink to this. */
  readonly minBytes?: number | undefined;
  /**
   * What a refused `max_bytes` is divided by. The server does not say how much it has left, so the default is 10, which
   * leaves room for the streams that are created next.
   */
  readonly divisor?: number | undefined;
  /** `duplicate_window` may shrink. */
  readonly window?: boolean;
  /** The stream may be in memory if the server has no file storage for it. */
  readonly memory?: boolean;
}

/**
 * Returns true if a stream was refused because of its size. That holds even if an offline server may have room, because
 * it may never return.
 */
export function isSizeRefusal(error: unknown): boolean {
  return failedWith(error, ...SIZE_REFUSALS) || isUnplaceable(error, 'insufficient storage');
}

export function hasSize({ max_bytes: bytes = -1 }: Pick<NewStream, 'max_bytes'>): boolean {
  return bytes > 0;
}

/** Returns the limits that apply to the stream, or `undefined` if the account has none for its replica count. */
export function limitsFor(account: readonly AccountLimits[], config: NewStream): AccountLimits | undefined {
  return account.find(({ tier }) => tier === undefined || tier === (config.num_replicas ?? 1));
}

export function storageIn(limits: AccountLimits | undefined, config: NewStream): 'file' | 'memory' {
  return config.storage ?? (limits?.file.total === 0 && limits.memory.total > 0 ? 'memory' : 'file');
}

/** Returns the stream with a size limit at which it refuses new messages, unless its other fields need it to drop old ones. */
export function withSize(config: NewStream, bytes: number): NewStream {
  // The server allows no other policy beside schedules or counters.
  const dropsOld = (config.max_msgs ?? 0) > 0 || config.allow_msg_schedules || config.allow_msg_counter;
  const discard = config.discard ?? (dropsOld ? 'old' : 'new');
  return { ...config, max_bytes: Math.floor(bytes), discard };
}

/** Creates the stream. While the server refuses a value that the user did not choose, it tries one that fits. */
export async function createFitting(broker: Broker, config: NewStream, leeway: Leeway): Promise<void> {
  const minBytes = hasSize(config) ? leeway.minBytes : SMALLEST_INTERNAL_STREAM;
  try {
    await broker.createStream(config);
  } catch (error) {
    const fitted = await fitAfter(error, broker, config, { ...leeway, minBytes });
    if (!fitted) throw error;
    await createFitting(broker, fitted, { ...leeway, minBytes });
  }
}

/** Each result lowers a value or sets a missing one, so the tries end. */
async function fitAfter(
  refusal: unknown,
  broker: Broker,
  config: NewStream,
  { minBytes = Infinity, divisor = 10, window, memory }: Leeway,
): Promise<NewStream | undefined> {
  const longestWindow = refusedDuplicateWindow(refusal) ?? Infinity;
  if (window && longestWindow < config.duplicate_window!) return { ...config, duplicate_window: longestWindow };
  const lacksSize = failedWith(refusal, ApiCode.maxBytesRequired) && !hasSize(config);
  if (!lacksSize && !isSizeRefusal(refusal)) return undefined;

  const limits = limitsFor(await broker.limits.account(), config);
  const storage = storageIn(limits, config);
  if (storage === 'memory' && !config.storage) return { ...config, storage };
  if (lacksSize) {
    const { free = Infinity, perStream = Infinity } = limits?.[storage] ?? {};
    const share = (free * SHARE_OF_FREE_STORAGE) / (config.num_replicas ?? 1);
    return withSize(config, Math.min(clamp(share, minBytes, DEFAULT_MAX_BYTES), perStream));
  }
  if (config.max_bytes! > minBytes) return withSize(config, Math.max(config.max_bytes! / divisor, minBytes));
  return memory && !config.storage ? { ...config, storage: 'memory' } : undefined;
}
