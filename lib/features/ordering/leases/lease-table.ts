import { assign } from './assignment.js';
import type { KeyLoad, Load } from './load-meter.js';

/** Says which worker owns each partition of one handler. It is one record, changed only by compare-and-set. */
export interface LeaseTable {
  v: 1;
  /** When the partition stream was created. The table of an earlier stream is replaced with an empty one. */
  layout: string;
  /** A counter that only grows. Heartbeats and fencing tokens are taken from it. */
  counter: number;
  workers: Record<string, Member>;
  partitions: PartitionEntry[];
}

export interface Member {
  /** The worker's heartbeat. Its leases are valid while this keeps changing. */
  beat: number;
  /** Milliseconds after the worker's last heartbeat at which the others may take its partitions. */
  lease: number;
  leaving: boolean;
  hotKeys: KeyLoad[];
}

export interface PartitionEntry extends Load {
  owner: string | null;
  /** The worker that should own the partition. It takes the partition only after the owner has released it. */
  target: string | null;
  token: number;
  /** How many owners in a row were lost without releasing the partition. */
  crashes: number;
}

/** What one worker knows when it takes a turn: one read, change and write of the table. */
export interface Turn {
  readonly worker: string;
  readonly lease: number;
  readonly leaving: boolean;
  /** The partitions that the worker is still working on. */
  readonly working: ReadonlySet<number>;
  /** The other workers whose heartbeat has not changed for their whole lease. */
  readonly expired: readonly string[];
  readonly loads: ReadonlyMap<number, Load>;
  readonly hotKeys: KeyLoad[];
  readonly followsLoad: boolean;
}

/** The weight of an idle partition, in busy handlers, so that with no load partitions are spread by count. */
const IDLE_WEIGHT = 0.01;
/** Below this many messages a second, handler time is mostly noise, so it gets less weight. */
const SIGNIFICANT_RATE = 2;

export function emptyTable(layout: string, partitions: number, counter: number): LeaseTable {
  const slot = (): PartitionEntry => ({ owner: null, target: null, token: 0, crashes: 0, rate: 0, busy: 0 });
  return { v: 1, layout, counter, workers: {}, partitions: Array.from({ length: partitions }, slot) };
}

/**
 * Returns the table after one worker's turn. The worker evicts expired workers, renews its heartbeat, rebalances, and
 * then releases and takes partitions.
 */
export function takeTurn(before: LeaseTable, turn: Turn): LeaseTable {
  const table = structuredClone(before);
  const { worker, lease, leaving, hotKeys } = turn;
  for (const expired of turn.expired) evict(table, expired);
  // Workers beyond the number of partitions stand by without writing. That limits the table's size and write conflicts.
  if (table.workers[worker] ?? (!leaving && activeWorkers(table).length < table.partitions.length)) {
    table.workers[worker] = { beat: ++table.counter, lease, leaving, hotKeys };
  }
  for (const [partition, load] of turn.loads) {
    if (table.partitions[partition]!.owner === worker) Object.assign(table.partitions[partition]!, load);
  }

  const membersChanged = String(activeWorkers(table)) !== String(activeWorkers(before));
  const isMoving = table.partitions.some(({ owner, target }) => owner !== target);
  const targets = assign(
    table.partitions.map(({ target }) => target),
    activeWorkers(table),
    table.partitions.map(({ busy, rate }) => IDLE_WEIGHT + busy * Math.min(1, rate / SIGNIFICANT_RATE)),
    membersChanged ? 'members' : turn.followsLoad && !isMoving ? 'load' : 'orphans',
  );
  table.partitions.forEach((slot, partition) => {
    slot.target = targets[partition]!;
    if (slot.owner === worker && slot.target !== worker && !turn.working.has(partition)) {
      Object.assign(slot, { owner: null, crashes: 0 });
    }
    if (slot.owner === null && slot.target === worker) Object.assign(slot, { owner: worker, token: ++table.counter });
  });
  if (leaving && !table.partitions.some(({ owner }) => owner === worker)) delete table.workers[worker];
  return table;
}

/** Returns everything that other workers act on, so that a real change can be told from a heartbeat. */
export function arrangement(table: LeaseTable): string {
  return JSON.stringify([
    activeWorkers(table),
    Object.keys(table.workers).length,
    table.partitions.map(({ owner, target }) => [owner, target]),
  ]);
}

function activeWorkers(table: LeaseTable): string[] {
  return Object.keys(table.workers)
    .filter((worker) => !table.workers[worker]!.leaving)
    .sort();
}

function evict(table: LeaseTable, worker: string): void {
  delete table.workers[worker];
  for (const slot of table.partitions) {
    if (slot.owner === worker) Object.assign(slot, { owner: null, crashes: slot.crashes + 1 });
  }
}
