import type { NewStream } from '../../broker/broker.js';
import type { AccountLimits, StorageLimits } from '../../broker/limits.js';
import { SMALLEST_INTERNAL_STREAM as SMALLEST } from '../config/internal-streams.js';
import { DEFAULT_MAX_BYTES, hasSize, limitsFor, storageIn, withSize } from '../topology/stream-creation.js';
import type { StreamNeed } from './needs.js';

/** The streams whose size the library chooses leave the rest of the free storage to other services. */
const SHARE_OF_FREE_STORAGE = 0.5;

export interface StorageFit {
  /** The streams, with the storage and the size that the account leaves for them. */
  readonly streams: StreamNeed[];
  readonly problems: string[];
}

/** Returns the account's limits as they will be once the streams whose size is lowered have released the difference. */
export function afterShrinking(
  account: readonly AccountLimits[],
  changes: readonly { from: NewStream; to: NewStream }[],
): AccountLimits[] {
  return account.map((limits) => {
    const after = (storage: 'file' | 'memory'): StorageLimits => {
      const released = changes
        .filter(({ from }) => hasSize(from) && from.storage === storage && limitsFor(account, from) === limits)
        .filter(({ to }) => hasSize(to) || !limits.requiresMaxBytes)
        .reduce((sum, { from, to }) => sum + Math.max(0, from.max_bytes! - (hasSize(to) ? to.max_bytes! : 0)), 0);
      const { reserved, free } = limits[storage];
      return { ...limits[storage], reserved: Math.max(0, reserved - released), free: free + released };
    };
    return { ...limits, file: after('file'), memory: after('memory') };
  });
}

/**
 * Fits the streams that are about to be created into the account's storage.
 *
 * @param countsNewReplicas False for a server that may count a new stream's size once, and not for each replica.
 */
export function fitStorage(
  account: readonly AccountLimits[],
  missing: readonly StreamNeed[],
  countsNewReplicas: boolean,
): StorageFit {
  const fits = account.flatMap((limits) =>
    (['file', 'memory'] as const).map((storage) => {
      const isHere = ({ config }: StreamNeed): boolean =>
        limitsFor(account, config) === limits && storageIn(limits, config) === storage;
      return fitInto(limits, storage, missing.filter(isHere), countsNewReplicas);
    }),
  );
  const tiers = account.map(({ tier }) => tier).join(' or ');
  const tierless = missing
    .filter(({ config }) => account.length > 0 && !limitsFor(account, config))
    .map(({ config, isDeclared }) => {
      const option = isDeclared ? '`num_replicas`' : '`internalStreams.replicas`';
      return `Stream ${config.name} has ${config.num_replicas ?? 1} replica(s), but the account allows only ${tiers}. Set ${option}.`;
    });
  return {
    streams: fits.flatMap(({ streams }) => streams),
    problems: [...tierless, ...fits.flatMap(({ problems }) => problems)],
  };
}

function fitInto(
  limits: AccountLimits,
  storage: 'file' | 'memory',
  needs: readonly StreamNeed[],
  countsNewReplicas: boolean,
): StorageFit {
  const { total, reserved, free, perStream } = limits[storage];
  if (total === 0) return { streams: [], problems: needs.map((need) => noSuchStorage(need, storage)) };
  const copies = ({ config }: StreamNeed): number => (limits.tier === undefined ? (config.num_replicas ?? 1) : 1);
  const sum = (some: readonly StreamNeed[], bytes: (need: StreamNeed) => number): number =>
    some.reduce((all, need) => all + bytes(need), 0);

  const chosen = needs.filter(({ config, leeway }) => hasSize(config) && leeway.minBytes === undefined);
  const open = limits.requiresMaxBytes ? needs.filter((need) => !chosen.includes(need)) : [];
  const least = (need: StreamNeed): number =>
    chosen.includes(need) ? need.config.max_bytes! : Math.min(SMALLEST, perStream);
  const sized = [...chosen, ...open];

  const problems = chosen
    .filter(({ config }) => config.max_bytes! > perStream)
    .map((need) => `${sizeOf(need)}, but the account allows ${perStream} bytes for one stream. Lower it.`);
  const required = sum(sized, (need) => least(need) * (countsNewReplicas ? copies(need) : 1));
  if (required > 0 && required > total - reserved) {
    const sizes = [...chosen.map(sizeOf), ...(open.length > 0 ? [`${open.length} need ${SMALLEST} bytes each`] : [])];
    problems.push(
      `The service's new streams must reserve ${required} bytes of ${storage} storage, and the account has ` +
        `${Math.max(0, total - reserved)} left (${sizes.join('; ')}). Lower a size, or raise the account's limit.`,
    );
  }

  // The server counts each replica of the existing reservations, but reports them once. They are taken to have as many
  // replicas as the new streams, unless they could not have fitted then.
  const replicated = reserved * Math.max(1, ...needs.map(copies));
  const available = replicated < total ? Math.min(free, total - replicated) : free;
  const spare = Math.max(0, available - sum(sized, (need) => least(need) * copies(need)));
  const share = SMALLEST + (spare * SHARE_OF_FREE_STORAGE) / sum(open, copies);
  const streams = needs.map((need): StreamNeed => {
    const config = storage === 'memory' ? { ...need.config, storage } : need.config;
    if (!open.includes(need)) return { ...need, config };
    const preferred = hasSize(config) ? config.max_bytes! : (need.preferredBytes ?? DEFAULT_MAX_BYTES);
    const leeway = { ...need.leeway, minBytes: SMALLEST, divisor: undefined };
    return { ...need, leeway, config: withSize(config, Math.min(preferred, share, perStream)) };
  });
  return { streams, problems };
}

function sizeOf({ config, sizeOption }: StreamNeed): string {
  return `${sizeOption} asks ${config.max_bytes} bytes for stream ${config.name}`;
}

function noSuchStorage({ config, isDeclared }: StreamNeed, storage: string): string {
  const option = isDeclared ? 'its `storage`' : '`internalStreams.storage`';
  return `Stream ${config.name} needs ${storage} storage, and the account has none. Change ${option}.`;
}
