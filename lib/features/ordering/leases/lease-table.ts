import { assign } from './assignment.js';
import type { KeyLoad, Load } from './load-meter.js';

/** Who has which partition of one handler. It is one record, changed only by compare-and-set. */
export interface LeaseTable {
  v: 1;
  /** When the partition stream was made. A table of an earlier stream is started afresh. */
  layout: string;
  /** Only grows. Heartbeats and fencing tokens are taken from it. */
  counter: number;
  workers: Record<string, Member>;
  partitions: Slot[];
}

export interface Member {
  /** While this changes, the worker's leases hold. */
  beat: number;
  /** Milliseconds after its last beat at which the others may take its partitions. */
  lease: number;
  leaving: boolean;
  hotKeys: KeyLoad[];
}

export interface Slot extends Load {
  owner: string | null;
  /** Who should have it. Its owner lets go, and only then does this worker take it. */
  target: string | null;
  token: number;
  /** How many owners in a row were lost without letting go. */
  crashes: number;
}

/** What one worker knows when it takes its turn at the table. */
export interface Turn {
  readonly worker: string;
  readonly lease: number;
  readonly leaving: boolean;
  /** The partitions that it still works on. */
  readonly working: ReadonlySet<number>;
  /** The workers whose beat it has seen stand still for their whole lease. */
  readonly lapsed: readonly string[];
  readonly loads: ReadonlyMap<number, Load>;
  readonly hotKeys: KeyLoad[];
  readonly followsLoad: boolean;
}

/** The weight of an idle partition, in busy handlers, so that with no load partitions are spread by count. */
const IDLE_WEIGHT = 0.01;
/** At fewer messages a second than this, handler time is mostly chance, and counts for less. */
const TELLING_RATE = 2;

export function emptyTable(layout: string, partitions: number, counter: number): LeaseTable {
  const slot = (): Slot => ({ owner: null, target: null, token: 0, crashes: 0, rate: 0, busy: 0 });
  return { v: 1, layout, counter, workers: {}, partitions: Array.from({ length: partitions }, slot) };
}

/** The table after one worker's turn: it evicts the lapsed, beats, reassigns, lets go and takes. */
export function takeTurn(before: LeaseTable, turn: Turn): LeaseTable {
  const table = structuredClone(before);
  const { worker, lease, leaving, hotKeys } = turn;
  for (const lapsed of turn.lapsed) evict(table, lapsed);
  // Workers beyond the number of partitions stand by without writing, which bounds the table and the contention for it.
  if (table.workers[worker] ?? (!leaving && active(table).length < table.partitions.length)) {
    table.workers[worker] = { beat: ++table.counter, lease, leaving, hotKeys };
  }
  for (const [partition, load] of turn.loads) {
    if (table.partitions[partition]!.owner === worker) Object.assign(table.partitions[partition]!, load);
  }

  const membersChanged = String(active(table)) !== String(active(before));
  const isMoving = table.partitions.some(({ owner, target }) => owner !== target);
  const targets = assign(
    table.partitions.map(({ target }) => target),
    active(table),
    table.partitions.map(({ busy, rate }) => IDLE_WEIGHT + busy * Math.min(1, rate / TELLING_RATE)),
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

/** All that other workers would act on, to tell a change from a mere heartbeat. */
export function arrangement(table: LeaseTable): string {
  return JSON.stringify([
    active(table),
    Object.keys(table.workers).length,
    table.partitions.map(({ owner, target }) => [owner, target]),
  ]);
}

function active(table: LeaseTable): string[] {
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
