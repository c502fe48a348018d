import { ApiCode, unless } from '../broker/broker.js';
import type { Assembly } from '../create-engine.js';
import { backlogFilter } from '../features/ordering/keys/order-store.js';
import { mapBounded } from '../util/map-bounded.js';
import { KeptWhileUsed } from './letter-index/kept-while-used.js';
import { KeyIndex } from './letter-index/key-index.js';
import { MAX_INDEX_BYTES } from './letter-index/letter-index.js';

/** The most keys of one handler whose backlogs are counted one by one. */
const MAX_COUNTED_KEYS = 1000;
/** Up to this many parked keys are always counted directly. */
const FEW_KEYS = 100;
const COUNTS_AT_ONCE = 16;

interface BlockedKey {
  readonly consumer: string;
  readonly isParked: boolean;
}

/** Counts the messages of parked keys without reading them. They share a stream with those of waiting keys. */
export class ParkedCounter {
  private readonly keys: KeptWhileUsed<KeyIndex<BlockedKey>>;
  private last: { index: WeakRef<object>; mark: string; counts: ReadonlyMap<string, number> } | undefined;

  constructor(private readonly assembly: Assembly) {
    this.keys = new KeptWhileUsed(
      () =>
        new KeyIndex(assembly, MAX_INDEX_BYTES, ({ consumer, state }) => ({ consumer, isParked: state === 'parked' })),
    );
  }

  /** Returns the counts by consumer. */
  async count(): Promise<ReadonlyMap<string, number>> {
    const { context, control, ordering } = this.assembly;
    // A service without an ordered handler has no permissions for these streams.
    if (!(await control.allConsumers()).some(({ kind }) => kind === 'ordered')) return new Map();
    const state = await context.broker.stream(ordering.store.backlogs.stream.name);
    if (!state?.messages) return new Map();
    const index = this.keys.get();
    await index.update(Infinity);
    const mark = [state.created, state.lastSequence, state.messages, index.records.version].join(' ');
    if (this.last?.mark === mark && this.last.index.deref() === index) return this.last.counts;

    const handlers = new Map<string, { parked: Set<string>; waiting: Set<string> }>();
    for (const [name, { summary }] of index.records.rows) {
      if (!summary) continue;
      const keys = handlers.get(summary.consumer) ?? { parked: new Set(), waiting: new Set() };
      handlers.set(summary.consumer, keys);
      keys[summary.isParked ? 'parked' : 'waiting'].add(name.slice(name.lastIndexOf('.') + 1));
    }
    const counts = new Map<string, number>();
    for (const [consumer, { parked, waiting }] of handlers) {
      const count =
        parked.size <= Math.max(FEW_KEYS, waiting.size)
          ? await this.countKeys(consumer, parked)
          : (await this.countEntries(backlogFilter(consumer))) - (await this.countKeys(consumer, waiting));
      counts.set(consumer, Math.max(0, count));
    }
    this.last = { index: new WeakRef(index), mark, counts };
    return counts;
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
