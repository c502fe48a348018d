import { covers } from '../../util/subject.js';
import { digest } from '../../util/text.js';
import type { Place } from '../letters.js';
import type { DeadLetterFilter } from '../selection.js';
import type { BacklogRow, LetterRow, ParkedKey } from './rows.js';

/** The rows of a `LetterIndex`, and what they leave out. */
export interface IndexedRows {
  readonly ordinary: ReadonlyMap<number, LetterRow>;
  readonly backlog: ReadonlyMap<number, BacklogRow>;
  readonly parkedKey: (name: string) => ParkedKey | undefined;
  /** The rows hold every dead letter up to this place. It is missing if they hold all. */
  readonly end?: Place;
  /** About how many dead letters the index has yet to read. */
  readonly unread: number;
  /** About how many dead letters after `end` do not fit in the index. It is missing if all fit. */
  readonly overflow?: number;
}

/** Answers questions from an index's rows. Use it without awaiting in between, because other calls change the rows. */
export class IndexView {
  readonly end: Place | undefined;
  readonly unread: number;
  /** The dead letters after this place must be read from the server, because the index has no room for them. */
  readonly unindexed: Place | undefined;
  readonly unindexedCount: number;

  constructor(private readonly rows: IndexedRows) {
    this.end = rows.end;
    this.unread = rows.unread;
    this.unindexed = rows.overflow === undefined ? undefined : rows.end;
    this.unindexedCount = rows.overflow ?? 0;
  }

  /** Yields the rows after that place in the order of the list. It selects what `Letters.matches` selects. */
  *matching(filter: DeadLetterFilter, after: Place = { isParked: false, entry: 0 }): Generator<LetterRow> {
    const { ordinary, backlog, end } = this.rows;
    const matches = matcherOf(filter);
    if (!after.isParked && filter.key === undefined) {
      const last = end && !end.isParked ? end.entry : Infinity;
      for (const row of ordinary.values()) if (row.entry > after.entry && row.entry <= last && matches(row)) yield row;
    }
    if (end && !end.isParked) return;
    const [first, last] = [after.isParked ? after.entry : 0, end?.entry ?? Infinity];
    const keyDigest = filter.key === undefined ? undefined : digest(32, filter.key);
    for (const entry of backlog.values()) {
      if (entry.entry <= first || entry.entry > last || (keyDigest && keyDigest !== entry.keyDigest)) continue;
      const row = this.asLetter(entry);
      if (row && matches(row)) yield row;
    }
  }

  /** Returns how many messages each of these parked keys would run. */
  backlogLengths(keyNames: ReadonlySet<string>): number[] {
    const lengths = new Map<string, number>();
    for (const entry of this.rows.backlog.values()) {
      const { keyName = '' } = entry;
      if (keyNames.has(keyName) && this.asLetter(entry)) lengths.set(keyName, (lengths.get(keyName) ?? 0) + 1);
    }
    return [...lengths.values()];
  }

  private asLetter({ entry, consumer, addedAt, subject, keyName, order }: BacklogRow): LetterRow | undefined {
    const key = keyName === undefined ? undefined : this.rows.parkedKey(keyName);
    if (keyName !== undefined && (!key || order < key.next)) return undefined;
    const hasFailed = key?.failedOrder === order;
    const group = hasFailed ? key.failed : key?.behind;
    return {
      isParked: true,
      entry,
      consumer,
      failedAt: hasFailed ? key.failedAt : addedAt,
      parkedAt: key?.failedAt,
      reason: group?.reason,
      group: subject === undefined ? undefined : group,
      subject,
      keyName,
    };
  }
}

function matcherOf({ consumer, group, subject, reason, since, until }: DeadLetterFilter): (row: LetterRow) => boolean {
  const [from, to] = [+(since ?? 0), +(until ?? Infinity)];
  return (row) =>
    (!consumer || row.consumer === consumer) &&
    (!group || row.group?.id === group) &&
    (!reason || row.reason === reason) &&
    row.failedAt >= from &&
    Math.max(row.failedAt, row.parkedAt || 0) < to &&
    (!subject || (row.subject !== undefined && covers(subject, row.subject)));
}
