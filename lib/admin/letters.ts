import { CorruptRecord } from '../broker/corrupt-record.js';
import type { Notifier } from '../core/logging/notifier.js';
import type { Assembly } from '../create-engine.js';
import type { DeadLetter } from '../features/dead-letters/dead-letter.js';
import {
  type CorruptLetter,
  type Head,
  type Letter,
  letterId,
  parkedLetterId,
} from '../features/dead-letters/letter-format.js';
import type { MessageStore } from '../features/dead-letters/message-store.js';
import type { Failure } from '../features/dead-letters/store.js';
import {
  backlogAddress,
  backlogFilter,
  type BacklogHead,
  blockedKeyName,
  type OrderStore,
} from '../features/ordering/keys/order-store.js';
import { inBatches } from '../util/batches.js';
import { NANOS_PER_MILLI } from '../util/duration.js';
import { mapBounded } from '../util/map-bounded.js';
import { covers } from '../util/subject.js';
import {
  BATCH_BYTES,
  BATCH_SIZE,
  batchLimits,
  bytesOf,
  failureOf,
  type Found,
  type FoundCorrupt,
  type FoundOrdinary,
  type FoundParked,
  isPassed,
} from './found.js';
import { groupOf } from './groups/group-of.js';
import { type DeadLetterFilter as Filter, type DeadLetterQuery as Query, LETTER_ID } from './selection.js';

/** The entries to read in one of the two streams. */
interface Span {
  readonly after?: number;
  readonly upTo?: number;
  readonly signal?: AbortSignal | undefined;
}

/** A place in the list of dead letters. */
export interface Place {
  readonly isParked: boolean;
  readonly entry: number;
}

/** Returns the place of the dead letter with that id, or the start of the list. */
export function placeOf(id = ''): Place {
  const [, isParked, entry = 0] = LETTER_ID.exec(id) ?? [];
  return { isParked: Boolean(isParked), entry: Number(entry) };
}

/** Reads both kinds of dead letter as one list: first the ordinary ones, then those of parked keys. */
export class Letters {
  private readonly box: MessageStore<Head & Failure>;
  private readonly order: OrderStore;
  private readonly notifier: Notifier;

  constructor({ context, deadLetters, ordering }: Assembly) {
    this.box = deadLetters.queue.store.box;
    this.order = ordering.store;
    this.notifier = context.notifier;
  }

  /** Yields one page. The dead letter named by `after` may be gone. */
  async *page({ after, limit = 1000, ...filter }: Query): AsyncGenerator<DeadLetter> {
    const matching = this.matching(filter, this.after(placeOf(after), filter));
    let wanted = limit;
    for await (const batch of inBatches(matching, batchLimits(), () => wanted)) {
      const opened = await mapBounded(batch, async (found) => (isPassed(found) ? undefined : this.openOrReport(found)));
      const letters = opened.filter((letter) => letter !== undefined);
      yield* letters;
      wanted -= letters.length;
      if (wanted === 0) return;
    }
  }

  /** Yields the dead letters after that place, selected only by `consumer` and `key`. */
  async *after({ isParked, entry }: Place, filter: Filter): AsyncGenerator<Found> {
    if (!isParked) yield* this.ordinary(filter, { after: entry });
    yield* this.parked(filter, { after: isParked ? entry : 0 });
  }

  /** Reads the dead letters at these places, and returns those that exist and match. */
  async matchingAt(places: readonly Place[], filter: Filter): Promise<Found[]> {
    const found = await mapBounded(places, async (place) => {
      const each = await this.at(place, filter);
      return each && (await this.matches(each, filter)) ? [each] : [];
    });
    return found.flat();
  }

  /** Returns the dead letters that exist now, selected only by `consumer` and `key`. They are read on demand. */
  async existing(
    filter: Filter,
    signal?: AbortSignal,
  ): Promise<{
    ordinary: AsyncIterable<FoundOrdinary | FoundCorrupt>;
    parked: AsyncIterable<FoundParked | FoundCorrupt>;
  }> {
    const [lastOrdinary, lastParked] = await Promise.all([
      filter.key === undefined ? this.box.lastEntry(ordinaryAddresses(filter)) : 0,
      this.order.backlogs.lastEntry(parkedAddresses(filter)),
    ]);
    return {
      ordinary: this.ordinary(filter, { upTo: lastOrdinary, signal }),
      parked: this.parked(filter, { upTo: lastParked, signal }),
    };
  }

  async *matching(filter: Filter, ...sources: AsyncIterable<Found>[]): AsyncGenerator<Found> {
    for (const source of sources) for await (const found of source) if (await this.matches(found, filter)) yield found;
  }

  async matches(found: Found, { group, subject, reason, since, until }: Filter): Promise<boolean> {
    const isInTime = (time: number): boolean => time >= +(since ?? 0) && time < +(until ?? Infinity);
    if ('corrupt' in found) {
      // A corrupt dead letter has no known group, subject or reason, so those filters never select it for a discard.
      if (!group && !subject && !reason) return isInTime(Number(found.letter.message.storedAt) / NANOS_PER_MILLI);
      this.report(found.corrupt);
      return false;
    }
    const failure = failureOf(found);
    if ((reason && reason !== failure.reason) || !isInTime(Date.parse(failure.failedAt))) return false;
    // A message can join a backlog long before its key is parked. `until` must select only what was a dead letter by then.
    if (Date.parse(found.blockedKey?.value?.failure?.failedAt ?? '') >= +(until ?? Infinity)) return false;
    if (group && group !== groupOf(found).id) return false;
    if (!subject && !group) return true;
    // A dead letter whose message is corrupt is in no group.
    const letter = await this.openOrReport(found);
    return letter !== undefined && (!subject || covers(subject, letter.subject));
  }

  async byId(id: string, consumer?: string): Promise<Found | undefined> {
    const found = await this.at(placeOf(id), { consumer });
    return found?.id === id ? found : undefined;
  }

  /** Like `open`, but reports a corrupt dead letter and returns `undefined` for it. */
  async openOrReport(found: Found): Promise<DeadLetter | undefined> {
    const letter = await this.open(found);
    if (!(letter instanceof CorruptRecord)) return letter;
    this.report(letter);
    return undefined;
  }

  report(corrupt: CorruptRecord): void {
    this.notifier.report(corrupt, { source: 'dead-letter' });
  }

  /** Loads the whole dead letter. Returns `undefined` if a large one was removed after its head was read. */
  async open(found: Found): Promise<DeadLetter | CorruptRecord | undefined> {
    if ('corrupt' in found) return found.corrupt;
    const { consumer, stream, sequence } = found.letter.head;
    const original = await (found.blockedKey ? this.order.backlogs.open(found.letter) : this.box.open(found.letter));
    if (original instanceof CorruptRecord) return (await this.byId(found.id)) && original;
    const { reason, error, attempts, failedAt } = failureOf(found);
    const key = found.blockedKey && { key: found.letter.head.key };
    return {
      id: found.id,
      consumer,
      ...original,
      reason,
      error,
      attempts,
      stream,
      sequence,
      failedAt: new Date(failedAt),
      ...key,
    };
  }

  private async at({ isParked, entry }: Place, filter: Filter): Promise<Found | undefined> {
    if (isParked) {
      const letter = await this.order.backlogs.at(parkedAddresses(filter), entry);
      return letter && (await this.ofParkedKeys([letter]))[0];
    }
    const letter = filter.key === undefined ? await this.box.at(ordinaryAddresses(filter), entry) : undefined;
    return letter && this.toOrdinary(letter);
  }

  private async *ordinary(filter: Filter, { after, upTo, signal }: Span): AsyncGenerator<FoundOrdinary | FoundCorrupt> {
    if (filter.key !== undefined) return;
    for await (const letter of this.box.allWithCorrupt(ordinaryAddresses(filter), after, { upTo, isBroad: true })) {
      signal?.throwIfAborted();
      yield this.toOrdinary(letter);
    }
  }

  private async *parked(filter: Filter, { after, upTo, signal }: Span): AsyncGenerator<FoundParked | FoundCorrupt> {
    const options = { upTo, isBroad: filter.key === undefined };
    const entries = this.order.backlogs.allWithCorrupt(parkedAddresses(filter), after, options);
    for await (const batch of inBatches(entries, { maxCount: BATCH_SIZE, maxBytes: BATCH_BYTES, bytesOf })) {
      signal?.throwIfAborted();
      yield* await this.ofParkedKeys(batch);
    }
  }

  private toOrdinary(letter: Letter<Head & Failure> | CorruptLetter): FoundOrdinary | FoundCorrupt {
    const id = letterId(letter);
    return letter.head ? { id, letter } : { id, letter, corrupt: this.box.corruption(letter) };
  }

  /** Leaves out the backlog entries of keys that are not parked. It reads each key's record once. */
  async ofParkedKeys(
    entries: readonly (Letter<BacklogHead> | CorruptLetter)[],
  ): Promise<(FoundParked | FoundCorrupt)[]> {
    const { backlogs, blockedKeys } = this.order;
    const names = entries.map(({ head }) => head && blockedKeyName(head));
    const distinct = [...new Set(names)].filter((name) => name !== undefined);
    const records = new Map(await mapBounded(distinct, async (name) => [name, await blockedKeys.get(name)] as const));
    return entries.flatMap((letter, index): (FoundParked | FoundCorrupt)[] => {
      if (!letter.head) return [{ id: parkedLetterId(letter), letter, corrupt: backlogs.corruption(letter) }];
      const blockedKey = records.get(names[index]!);
      return blockedKey?.value?.state === 'parked' ? [{ id: parkedLetterId(letter), letter, blockedKey }] : [];
    });
  }
}

function ordinaryAddresses({ consumer = '*' }: Filter): string {
  return `${consumer}.*`;
}

function parkedAddresses({ consumer = '*', key }: Filter): string {
  return key === undefined ? backlogFilter(consumer) : backlogAddress({ consumer, key }, '*');
}
