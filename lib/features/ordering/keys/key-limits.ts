import { FairLimit, type Share } from '../../../util/fair-limit.js';
import { ReadGate } from '../../../util/read-gate.js';
import { HeldBytes } from './held-bytes.js';
import type { KeyKind, KeyLimits } from './key-queue-ports.js';

/**
 * How many keys of each kind a process keeps in memory. The others are only on the server, until there is room. Each
 * kind has its own limit, so that keys which wait for an operator or a publisher never keep a retry from running.
 */
const MAX_KEYS: Record<KeyKind, number> = { retry: 25_000, gap: 15_000, parked: 10_000 };
/** The part of `maxBufferedBytes` that the messages of waiting keys may take. More go to the keys' backlogs. */
const HELD_PART = 1 / 8;

// This is module state, because the heap is shared by all connections and applications of a process.
const retry = new FairLimit(MAX_KEYS.retry);
const gap = new FairLimit(MAX_KEYS.gap);
const parked = new FairLimit(MAX_KEYS.parked);
const held = new HeldBytes();

/** One handler's part of the process's limits. All of its partitions use it. */
export class HandlerKeyLimits implements KeyLimits {
  readonly keys: Record<KeyKind, Share> = { retry: retry.join(), gap: gap.join(), parked: parked.join() };
  readonly held = held;
  readonly maxHeldBytes: number;
  readonly reads: ReadGate;

  constructor(maxBufferedBytes: number, maxPayload: () => number) {
    this.maxHeldBytes = maxBufferedBytes * HELD_PART;
    this.reads = new ReadGate(maxPayload);
  }

  close(): void {
    for (const share of Object.values(this.keys)) share.leave();
    this.reads.close();
  }
}
