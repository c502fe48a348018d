import { BacklogDiscard, type BacklogEntry } from '../features/ordering/parked/backlog-discard.js';
import { mapBounded } from '../util/map-bounded.js';
import type { Action, Change } from './change.js';
import { type Found, isParkedId, isPassed } from './found.js';
import type { LetterRow } from './letter-index/rows.js';

/** Carries out one call of `discard`. A dead letter counts only if this call discarded it. */
export class Discarder implements Action {
  static readonly takesWholeKeys = false;
  private readonly backlogs: BacklogDiscard;

  constructor(private readonly change: Change) {
    const { store, parkedKeys } = change.assembly.ordering;
    this.backlogs = new BacklogDiscard(store, parkedKeys);
  }

  static countRows({ tally }: Change, rows: readonly LetterRow[]): Promise<void> {
    tally.add(rows.length);
    return Promise.resolve();
  }

  async apply(batch: readonly Found[]): Promise<void> {
    const { assembly, dryRun } = this.change;
    if (dryRun) return batch.forEach((found) => this.count(found.id, !isPassed(found)));
    const { box } = assembly.deadLetters.queue.store;
    const ordinary: Found[] = [];
    const parked = new Map<BacklogEntry, string>();
    for (const found of batch) {
      if (isParkedId(found.id)) parked.set(found.letter as BacklogEntry, found.id);
      else ordinary.push(found);
    }
    await mapBounded(ordinary, ({ id, letter }) => box.remove(letter, (removed) => this.count(id, removed)));
    await this.backlogs.discard([...parked.keys()], (entry, removed) => this.count(parked.get(entry)!, removed));
  }

  finish(): Promise<void> {
    return this.backlogs.finish();
  }

  private count(id: string, removed: boolean): void {
    const { tally } = this.change;
    if (removed) tally.add(1);
    else tally.noteMissing(id);
  }
}
