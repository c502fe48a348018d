import { mapBounded } from '../../../util/map-bounded.js';
import type { CorruptLetter, Letter } from '../../dead-letters/letter-format.js';
import { type BacklogHead, blockedKeyName, type KeyAddress, orderAt, type OrderStore } from '../keys/order-store.js';
import type { ParkedKeys } from '../parked-keys.js';

/** A message in the backlog stream, which may be corrupt. */
export type BacklogEntry = Letter<BacklogHead> | CorruptLetter;

/** Called as soon as the result for an entry is known. `removed` is false if it was discarded before, or its key was freed. */
type OnResult = (entry: BacklogEntry, removed: boolean) => void;

/** The entries of a batch that belong to one key. Corrupt entries may have no key. */
interface Group {
  readonly key: KeyAddress | undefined;
  readonly entries: BacklogEntry[];
  /** The versions that the key no longer has to wait for. */
  readonly versions: number[];
}

/** A key that still had entries when its backlog was last checked. */
interface Remaining {
  readonly key: KeyAddress;
  readonly lastEntry: number;
  /** True if entries have been removed since that check. */
  hasShrunk: boolean;
}

const MAX_REMEMBERED_KEYS = 10_000;

/** Removes messages from the backlogs of parked keys for one call of `discard`, and frees each key that is empty. */
export class BacklogDiscard {
  /**
   * A key is not checked again until its last entry is removed, because a check costs the server more the longer the
   * backlog is.
   */
  private readonly remaining = new Map<string, Remaining>();

  constructor(
    private readonly order: OrderStore,
    private readonly parkedKeys: ParkedKeys,
  ) {}

  async discard(entries: readonly BacklogEntry[], onResult: OnResult): Promise<void> {
    if (this.remaining.size >= MAX_REMEMBERED_KEYS) await this.finish();
    await mapBounded(await this.groupsOf(entries), (group) => this.discardGroup(group, onResult));
  }

  /** Makes the checks that were put off, because another operator may have removed a key's last entry meanwhile. */
  async finish(): Promise<void> {
    const unchecked = [...this.remaining.values()].filter(({ hasShrunk }) => hasShrunk);
    this.remaining.clear();
    await mapBounded(unchecked, async ({ key }) => {
      const parked = await this.parkedKeys.read(key);
      if (parked) await this.parkedKeys.freeIfEmpty(parked);
    });
  }

  private async groupsOf(entries: readonly BacklogEntry[]): Promise<Group[]> {
    const groups = new Map<string | undefined, Group>();
    const places = await mapBounded(entries, async (entry) => entry.head ?? this.placeOfCorrupt(entry));
    for (const [index, place] of places.entries()) {
      const name = place && blockedKeyName(place);
      const group = groups.get(name) ?? { key: place, entries: [], versions: [] };
      groups.set(name, group);
      group.entries.push(entries[index]!);
      if (place?.order !== undefined) group.versions.push(place.order);
    }
    return [...groups.values()];
  }

  private async placeOfCorrupt({ address }: CorruptLetter): Promise<(KeyAddress & { order?: number }) | undefined> {
    const key = await this.order.blockedKeyAt(address);
    // An intact entry at the same address is the same version, and still has to run.
    return key && !(await this.order.backlogs.after(address, 0)) ? { ...key, order: orderAt(address) } : key;
  }

  private async discardGroup({ key, entries, versions }: Group, onResult: OnResult): Promise<void> {
    const { order, parkedKeys } = this;
    const { parked, from = 0 } = key ? await parkedKeys.skipVersions(key, versions) : {};
    const next = parked?.value?.next ?? 0;
    await mapBounded(entries, async (entry) => {
      // A corrupt entry can never run, so it is removed even if its key is not parked.
      if (entry.head && !parked) return onResult(entry, false);
      // A version never runs once its key has moved past it. So it counts for whoever moved the key, even if it stays.
      const isPassed = entry.head !== undefined && entry.head.order < next;
      if (isPassed) onResult(entry, entry.head.order >= from);
      await order.backlogs.remove(entry, (removed) => isPassed || onResult(entry, removed));
      // The messages behind the one that failed have never run, so they have no attempts.
      if (entry.head && entry.head.order === parked?.value?.failure?.order) await parkedKeys.forgetAttempts(entry.head);
    });
    if (!key || !parked) return;

    const name = blockedKeyName(key);
    const known = this.remaining.get(name);
    if (known && entries.every(({ entry }) => entry < known.lastEntry)) {
      known.hasShrunk = true;
      return;
    }
    this.remaining.delete(name);
    const lastEntry = await parkedKeys.freeIfEmpty(parked);
    if (lastEntry !== undefined) this.remaining.set(name, { key, lastEntry, hasShrunk: false });
  }
}
