import { blockedKeyName } from '../features/ordering/keys/order-store.js';
import { BacklogCount, LONG_BACKLOG } from '../features/ordering/parked/backlog-count.js';
import { inBatches } from '../util/batches.js';
import { mapBounded } from '../util/map-bounded.js';
import type { Change } from './change.js';
import type { Found } from './found.js';
import type { DeadLetterFilter } from './selection.js';

/**
 * How many keys of one call get a search for their own messages. The server passes over the other keys' messages in
 * each search, so for more keys one pass over all backlogs is cheaper.
 */
const MAX_SEARCHES = 256;

/** Frees the parked keys that one call of `redrive` selects. It holds a few hundred bytes for each parked key. */
export class KeyRedriver {
  /** A key is freed only once, even if it fails and is parked again while the call runs. */
  private readonly freed = new Set<string>();
  /** The named keys that wait for `freeRemaining`. */
  private readonly remaining = new Map<string, BacklogCount>();

  constructor(private readonly change: Change) {}

  /** Frees the parked key of each dead letter that has one, or leaves that to `freeRemaining`. */
  async freeKeysOf(letters: readonly Found[]): Promise<void> {
    const backlogs = letters.flatMap(({ blockedKey }) => (blockedKey ? [new BacklogCount(blockedKey)] : []));
    if (this.freed.size < MAX_SEARCHES) return this.free(backlogs);
    for (const backlog of backlogs) {
      const name = blockedKeyName(backlog);
      if (!this.freed.has(name)) this.remaining.set(name, backlog);
    }
  }

  async freeRemaining(): Promise<void> {
    const { assembly, tally } = this.change;
    if (this.remaining.size === 0) return;
    tally.throwIfStopped();
    const { backlogs } = assembly.ordering.store;
    const range = { upTo: await backlogs.lastEntry('>'), isBroad: true };
    for await (const { head } of backlogs.allWithCorrupt('>', 0, range)) {
      tally.throwIfStopped();
      if (head) this.remaining.get(blockedKeyName(head))?.add(head);
    }
    await this.free(this.remaining.values());
  }

  /** Frees the keys that have a matching dead letter. One pass counts all their backlogs. */
  async freeMatching(parked: AsyncIterable<Found>, filter: DeadLetterFilter): Promise<void> {
    const { assembly, letters } = this.change;
    const backlogs = new Map<string, BacklogCount>();
    const selected = new Set<BacklogCount>();
    for await (const found of parked) {
      if ('corrupt' in found && (await letters.matches(found, filter))) letters.report(found.corrupt);
      if (!found.blockedKey) continue;
      const name = blockedKeyName(found.letter.head);
      if (this.freed.has(name)) continue;
      const backlog = backlogs.get(name) ?? new BacklogCount(found.blockedKey);
      backlogs.set(name, backlog);
      backlog.add(found.letter.head);
      if (!selected.has(backlog) && (await letters.matches(found, filter))) selected.add(backlog);
      // A key with a long backlog starts now, rather than after the pass.
      if (backlog.seen !== LONG_BACKLOG || !selected.has(backlog)) continue;
      if (!(await assembly.ordering.parkedKeys.countRest(backlog))) continue;
      await this.free([backlog]);
      if (filter.key !== undefined) return;
    }
    await this.free(selected);
  }

  private async free(backlogs: Iterable<BacklogCount>): Promise<void> {
    const { assembly, tally, dryRun, batchSize } = this.change;
    for await (const batch of inBatches(backlogs, { maxCount: batchSize })) {
      tally.throwIfStopped();
      await mapBounded(batch, async (backlog) => {
        const name = blockedKeyName(backlog);
        if (this.freed.has(name)) return;
        this.freed.add(name);
        const count = await assembly.ordering.parkedKeys.free(backlog, dryRun);
        if (count > 0) tally.noteDifference('whole-key', count);
        tally.add(count);
      });
      tally.throwIfStopped();
    }
  }
}
