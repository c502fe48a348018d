import type { BlockedKey, Job, KeyKind, KeyLimits, KeyQueueStore } from './key-queue-ports.js';

const KINDS: readonly KeyKind[] = ['retry', 'gap', 'parked'];
/**
 * How full a limit is when records are no longer read for it, and when those that were read are no longer taken. The
 * difference keeps a read from being wasted on room for a single key.
 */
const READ_BELOW = 0.85;
const TAKE_BELOW = 0.95;
/** A sweep follows this many checks, and one more for each record that the last sweep read. A heartbeat makes two. */
const CHECKS_PER_SWEEP = 20;

export interface KeyLoaderPorts {
  readonly store: Pick<KeyQueueStore<Job>, 'blockedKeysAfter'>;
  readonly limits: KeyLimits['keys'];
  isInMemory(key: string): boolean;
  /** Gives the key's queue its record. Returns false if the key stays on the server, which needs `hasRoom` false. */
  adopt(key: string, blockedKey: BlockedKey, hasRoom: boolean): boolean;
  failed(error: unknown): void;
}

export function kindOf({ state, gap }: BlockedKey): KeyKind {
  if (state === 'parked') return 'parked';
  return gap ? 'gap' : 'retry';
}

/**
 * Brings a partition's blocked keys from the server into memory, as far as there is room. It reads their records in the
 * order in which they were written. A waiting key writes its record again when it leaves memory, and so does an operator
 * who frees a parked key. So the records form a queue, and a position for each kind is all that has to be remembered.
 */
export class KeyLoader {
  /** Every record up to this revision has been seen once. */
  private seenUpTo = 0;
  private hasSeenAll = false;
  private wantsNew = false;
  /** For each kind with keys that are only on the server, a revision before all of their records. */
  private readonly missedAfter = new Map<KeyKind, number>();
  /** The kind whose position is taken out of `missedAfter` during a read. */
  private loading: KeyKind | undefined;
  /** The keys that left memory during the current read, whose result may be out of date for them. */
  private leftDuringRead: Set<string> | undefined;
  private checksUntilSweep = CHECKS_PER_SWEEP;
  private sweptUpTo = 0;
  private isRunning = false;
  private isStopped = false;

  constructor(private readonly ports: KeyLoaderPorts) {}

  /** True if every blocked key is in memory, so that any other key is known not to be blocked. */
  get knowsAll(): boolean {
    return this.hasSeenAll && this.missedAfter.size === 0 && !this.loading;
  }

  /** Returns true if keys of that kind may be only on the server. */
  misses(kind: KeyKind): boolean {
    return this.missedAfter.has(kind) || this.loading === kind;
  }

  /** Reads the first records, so that a partition with few blocked keys looks none up. The rest follow later. */
  async start(): Promise<void> {
    this.isRunning = true;
    await this.readNew();
    this.isRunning = false;
    this.wake();
  }

  /** Reads the records that were written since the last call. */
  findNew(): void {
    this.wantsNew = true;
    this.wake();
  }

  /** Call it at each check of the partition. */
  sweepIfDue(): void {
    this.checksUntilSweep--;
    if (this.wantsSweep) this.wake();
  }

  /** Call it whenever a queue is dropped, with its record if the key is still blocked. */
  left(key: string, blockedKey: BlockedKey | undefined): void {
    this.leftDuringRead?.add(key);
    if (!blockedKey) return;
    this.miss(kindOf(blockedKey), blockedKey.revision - 1);
    this.wake();
  }

  stop(): void {
    this.isStopped = true;
    for (const kind of KINDS) this.ports.limits[kind].cancel(this.wake);
  }

  private readonly wake = (): void => {
    if (!this.isRunning) this.run().catch((error: unknown) => this.ports.failed(error));
  };

  private async run(): Promise<void> {
    this.isRunning = true;
    while (!this.isStopped && (this.wantsNew || this.wantsSweep || KINDS.some((kind) => this.canLoad(kind)))) {
      if (this.wantsNew) await this.readNew();
      for (const kind of KINDS) if (this.canLoad(kind)) await this.readMissed(kind);
      if (this.wantsSweep) await this.sweep();
    }
    this.isRunning = false;
    if (!this.isStopped)
      for (const kind of this.missedAfter.keys()) this.ports.limits[kind].whenBelow(READ_BELOW, this.wake);
  }

  private get wantsSweep(): boolean {
    return !this.isStopped && this.checksUntilSweep <= 0 && this.knowsAll;
  }

  private canLoad(kind: KeyKind): boolean {
    return !this.isStopped && this.missedAfter.has(kind) && this.ports.limits[kind].fill() < READ_BELOW;
  }

  private async readNew(): Promise<void> {
    this.wantsNew = false;
    const { last, hasMore } = await this.read(this.seenUpTo);
    this.seenUpTo = last;
    this.hasSeenAll ||= !hasMore;
    this.wantsNew ||= hasMore;
  }

  private async readMissed(kind: KeyKind): Promise<void> {
    const after = this.missedAfter.get(kind)!;
    this.missedAfter.delete(kind);
    this.loading = kind;
    const { last, hasMore } = await this.read(after, kind);
    if (hasMore) this.miss(kind, last);
    this.loading = undefined;
    if (kind !== 'parked') return;
    // A parked key that this read did not find has been freed. It is unknown until its new record is read.
    this.hasSeenAll = false;
    this.wantsNew = true;
  }

  /** Reads some records, and adopts those of that kind, or all. Returns the revision at which to continue. */
  private async read(after: number, only?: KeyKind): Promise<{ last: number; hasMore: boolean }> {
    const left = (this.leftDuringRead = new Set<string>());
    const { found, hasMore } = await this.ports.store.blockedKeysAfter(after);
    for (const [key, blockedKey] of this.isStopped ? [] : found) {
      const kind = kindOf(blockedKey);
      if (only && kind !== only) continue;
      const hasRoom = this.ports.limits[kind].fill() < TAKE_BELOW;
      if (left.has(key) || !this.ports.adopt(key, blockedKey, hasRoom)) this.miss(kind, blockedKey.revision - 1);
    }
    this.leftDuringRead = undefined;
    return { last: found.at(-1)?.[1].revision ?? after, hasMore };
  }

  /**
   * Loads the waiting keys that this owner does not know, so that their queues remove the records. A write can arrive
   * after its key has finished, and a killed server can bring back a record that was replaced, at its old revision. A
   * parked key is not loaded, because its record would stop a key that runs. A redrive makes it a waiting key.
   */
  private async sweep(): Promise<void> {
    const { ports } = this;
    const left = (this.leftDuringRead = new Set<string>());
    const { found, hasMore } = await ports.store.blockedKeysAfter(this.sweptUpTo);
    for (const [key, blockedKey] of this.isStopped || !this.knowsAll ? [] : found) {
      if (blockedKey.state === 'parked' || left.has(key) || ports.isInMemory(key)) continue;
      ports.adopt(key, blockedKey, ports.limits[kindOf(blockedKey)].fill() < TAKE_BELOW);
    }
    this.leftDuringRead = undefined;
    this.sweptUpTo = hasMore ? found.at(-1)![1].revision : 0;
    this.checksUntilSweep = CHECKS_PER_SWEEP + found.length;
  }

  private miss(kind: KeyKind, after: number): void {
    this.missedAfter.set(kind, Math.min(after, this.missedAfter.get(kind) ?? Infinity));
  }
}
