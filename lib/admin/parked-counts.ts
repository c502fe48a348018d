import { ApiCode, unless } from '../broker/broker.js';
import type { Assembly } from '../create-engine.js';
import { backlogFilter } from '../features/ordering/keys/order-store.js';
import { mapBounded } from '../util/map-bounded.js';
import { bytesOf, isPassed } from './found.js';
import { KeptWhileUsed } from './letter-index/kept-while-used.js';
import { KeyIndex } from './letter-index/key-index.js';
import { MAX_INDEX_BYTES } from './letter-index/letter-index.js';
import { mayInspect } from './letter-index/may-inspect.js';
import { Letters } from './letters.js';

/** The most keys of one handler whose backlogs are counted one by one. */
const MAX_COUNTED_KEYS = 250;
/** Up to this many parked keys are always counted directly. */
const FEW_KEYS = 100;
const COUNTS_AT_ONCE = 16;
/** A call reads this many records of blocked keys however slow the link is, as the status of an ordered handler does. */
const KEYS_ALWAYS_READ = 1000;
/** How long a call reads further records. The next call continues. */
const READ_TIME = 500;
/** The most that a call reads of the backlogs, if the server may not be asked to count them. */
const SAMPLE = { messages: 250, bytes: 4 * 1024 * 1024 };

/** The messages of parked keys. */
export interface ParkedCounts {
  readonly byConsumer: ReadonlyMap<string, number>;
  /** True if there were too many to look at each one. */
  readonly isEstimate: boolean;
}

export const NO_PARKED_KEYS: ParkedCounts = { byConsumer: new Map(), isEstimate: false };

interface BlockedKey {
  readonly consumer: string;
  readonly isParked: boolean;
}

/** Counts the messages of parked keys without reading them, where it can. They share a stream with those of waiting keys. */
export class ParkedCounter {
  private readonly keys: KeptWhileUsed<KeyIndex<BlockedKey>>;
  private last: { index: WeakRef<object>; mark: string; counts: ParkedCounts } | undefined;

  constructor(private readonly assembly: Assembly) {
    this.keys = new KeptWhileUsed(
      () =>
        new KeyIndex(assembly, MAX_INDEX_BYTES, ({ consumer, state }) => ({ consumer, isParked: state === 'parked' })),
    );
  }

  async count(): Promise<ParkedCounts> {
    const { context, ordering } = this.assembly;
    const { backlogs, blockedKeys } = ordering.store;
    return (await mayInspect(context.broker, backlogs.stream.name, blockedKeys.stream))
      ? this.askServer()
      : this.readFirst();
  }

  /** For a NATS user who may read the messages, but may not ask for the streams' states. */
  private async readFirst(): Promise<ParkedCounts> {
    const entries = [];
    let bytes = 0;
    let isEstimate = false;
    for await (const entry of this.assembly.ordering.store.backlogs.allWithCorrupt('*.*.*', 0, { isBroad: true })) {
      isEstimate = entries.length >= SAMPLE.messages || bytes >= SAMPLE.bytes;
      if (isEstimate) break;
      entries.push(entry);
      bytes += bytesOf(entry);
    }
    const byConsumer = new Map<string, number>();
    for (const found of await new Letters(this.assembly).ofParkedKeys(entries)) {
      if (!found.blockedKey || isPassed(found)) continue;
      const { consumer } = found.letter.head;
      byConsumer.set(consumer, (byConsumer.get(consumer) ?? 0) + 1);
    }
    return { byConsumer, isEstimate };
  }

  private async askServer(): Promise<ParkedCounts> {
    const { context, ordering } = this.assembly;
    const state = await context.broker.stream(ordering.store.backlogs.stream.name);
    if (!state?.messages) return NO_PARKED_KEYS;
    const index = this.keys.get();
    let isRead;
    do isRead = await index.update(context.clock.now() + READ_TIME);
    while (!isRead && index.records.rows.size < KEYS_ALWAYS_READ);
    let isEstimate = !isRead || index.records.isFull;
    const mark = [state.created, state.lastSequence, state.messages, index.records.version, isEstimate].join(' ');
    if (this.last?.mark === mark && this.last.index.deref() === index) return this.last.counts;

    const handlers = new Map<string, { parked: Set<string>; waiting: Set<string> }>();
    for (const [name, { summary }] of index.records.rows) {
      if (!summary) continue;
      const keys = handlers.get(summary.consumer) ?? { parked: new Set(), waiting: new Set() };
      handlers.set(summary.consumer, keys);
      keys[summary.isParked ? 'parked' : 'waiting'].add(name.slice(name.lastIndexOf('.') + 1));
    }
    const byConsumer = new Map<string, number>();
    for (const [consumer, { parked, waiting }] of handlers) {
      const count =
        parked.size <= Math.max(FEW_KEYS, waiting.size)
          ? await this.countKeys(consumer, parked)
          : (await this.countEntries(backlogFilter(consumer))) - (await this.countKeys(consumer, waiting));
      byConsumer.set(consumer, Math.max(0, count));
      isEstimate ||= Math.min(parked.size, waiting.size) > MAX_COUNTED_KEYS;
    }
    this.last = { index: new WeakRef(index), mark, counts: { byConsumer, isEstimate } };
    return this.last.counts;
  }

  /** For more than `MAX_COUNTED_KEYS` keys, the result is an estimate. */
  private async countKeys(consumer: string, digests: ReadonlySet<string>): Promise<number> {
    if (digests.size === 0) return 0;
    const some = [...digests].slice(0, MAX_COUNTED_KEYS);
    const counts = await mapBounded(some, (key) => this.countEntries(`${consumer}.${key}.*`), COUNTS_AT_ONCE);
    return Math.round((counts.reduce((a, b) => a + b) * digests.size) / some.length);
  }

  private async countEntries(addresses: string): Promise<number> {
    const { backlogs } = this.assembly.ordering.store;
    const counting = this.assembly.context.broker.countSubjects(backlogs.stream.name, backlogs.subject(addresses));
    return (await unless([ApiCode.streamNotFound], counting)) ?? 0;
  }
}
