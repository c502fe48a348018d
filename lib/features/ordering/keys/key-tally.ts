import type { Holding } from './held-bytes.js';
import type { KeyKind, KeyLimits } from './key-queue-ports.js';

/** About the memory of a waiting key. A key whose name or index of versions is large counts as several. */
const BYTES_PER_KEY = 1024;
/** About the memory that a held message takes besides its own bytes. */
const MESSAGE_OVERHEAD = 1024;

interface Counted {
  readonly stateBytes: number;
  readonly held: number;
  readonly heldBytes: number;
}

/** Counts one partition's blocked and waiting keys, and the messages that they hold, against the process's limits. */
export class KeyTally {
  parked = 0;
  /** How many of the consumer's messages belong to keys that do nothing but wait. */
  held = 0;
  private readonly keys = new Map<Counted, { kind: KeyKind; weight: number }>();
  private readonly holdings = new Map<Counted, Holding & { messages: number }>();

  constructor(private readonly limits: KeyLimits) {}

  has(key: Counted): boolean {
    return this.keys.has(key);
  }

  count(key: Counted, kind: KeyKind): void {
    const before = this.keys.get(key);
    const weight = 1 + Math.floor(key.stateBytes / BYTES_PER_KEY);
    if (before?.kind === kind && before.weight === weight) return;
    this.keys.set(key, { kind, weight });
    // The new weight is added first, so that nobody is told about room that is taken again immediately.
    this.add(kind, weight);
    if (before) this.add(before.kind, -before.weight);
  }

  forget(key: Counted): void {
    const counted = this.keys.get(key);
    if (!counted) return;
    this.keys.delete(key);
    this.add(counted.kind, -counted.weight);
  }

  /** Counts the messages of a waiting key until `release`. `moveOut` is called if the process needs their room. */
  hold(key: Counted, moveOut: () => void): void {
    const { limits } = this;
    const messages = key.held;
    const holding = { messages, bytes: key.heldBytes + messages * MESSAGE_OVERHEAD, handler: limits, moveOut };
    this.holdings.set(key, holding);
    this.held += messages;
    limits.held.add(holding, limits.maxHeldBytes);
  }

  release(key: Counted): void {
    const holding = this.held > 0 ? this.holdings.get(key) : undefined;
    if (!holding) return;
    this.holdings.delete(key);
    this.held -= holding.messages;
    this.limits.held.remove(holding);
  }

  private add(kind: KeyKind, weight: number): void {
    if (kind === 'parked') this.parked += weight;
    this.limits.keys[kind].add(weight);
  }
}
