import type { Clock } from '../../util/clock.js';
import { toMillis } from '../../util/duration.js';
import { mapBounded } from '../../util/map-bounded.js';
import { failureOf, isPassed } from '../found.js';
import type { LetterIndex } from '../letter-index/letter-index.js';
import type { Letters, Place } from '../letters.js';
import { groupOf } from './group-of.js';
import type { DeadLetterGroup, DeadLetterGroupQuery, DeadLetterGroups } from './types.js';

const MAX_GROUPS = 500;
/** How many groups one call tells apart while it counts. */
const MAX_COUNTED = 250_000;
const EXAMPLES_AT_ONCE = 8;

interface GroupCount {
  readonly id: string;
  readonly first: Place;
  last: Place;
  count: number;
  firstAt: number;
  lastAt: number;
}

/** The fields of a group that come from one of its dead letters. */
type Example = Pick<DeadLetterGroup, 'consumer' | 'reason' | 'error' | 'pattern'>;

/** Counts the dead letters by group. The index has no error texts, so one dead letter of each group is read. */
export class Grouper {
  /** By group, the example that was read last, and the entry of its dead letter. */
  private readonly examples = new Map<string, { entry: number; failedAt: number; example: Example }>();

  constructor(
    private readonly clock: Clock,
    private readonly letters: Letters,
  ) {}

  async group(index: LetterIndex, { timeLimit, ...filter }: DeadLetterGroupQuery): Promise<DeadLetterGroups> {
    const deadline = timeLimit === undefined ? Infinity : this.clock.now() + toMillis(timeLimit);
    const view = await index.view(deadline);
    const counts = new Map<string, GroupCount>();
    let total = 0;
    const add = (place: Place, id: string | undefined, failedAt: number): void => {
      total++;
      const group = id === undefined ? undefined : counts.get(id);
      if (group) {
        group.count++;
        group.last = place;
        group.firstAt = Math.min(group.firstAt, failedAt);
        group.lastAt = Math.max(group.lastAt, failedAt);
      } else if (id !== undefined && counts.size < MAX_COUNTED) {
        counts.set(id, { id, first: place, last: place, count: 1, firstAt: failedAt, lastAt: failedAt });
      }
    };
    for (const row of view.matching(filter)) add(row, row.group?.id, row.failedAt);
    let { unread } = view;
    if (view.unindexed && unread === 0) {
      let read = 0;
      for await (const found of this.letters.after(view.unindexed, filter)) {
        if (this.clock.now() >= deadline) {
          unread = Math.max(1, view.unindexedCount - read);
          break;
        }
        read++;
        if (isPassed(found) || !(await this.letters.matches(found, filter))) continue;
        const letter = await this.letters.openOrReport(found);
        const id = letter && !('corrupt' in found) ? groupOf(found).id : undefined;
        add({ isParked: found.blockedKey !== undefined, entry: found.letter.entry }, id, Number(letter?.failedAt));
      }
    } else if (view.unindexed) unread += view.unindexedCount;

    const largest = [...counts.values()]
      .sort((a, b) => b.count - a.count || a.firstAt - b.firstAt)
      .slice(0, MAX_GROUPS);
    const groups = (await mapBounded(largest, (count) => this.describe(count), EXAMPLES_AT_ONCE)).flat();
    return { groups, ungrouped: total - groups.reduce((sum, { count }) => sum + count, 0), unread };
  }

  /** Returns nothing if the group's dead letters have just been removed. */
  private async describe(group: GroupCount): Promise<DeadLetterGroup[]> {
    const { id, count, first, last, firstAt, lastAt } = group;
    const known = this.examples.get(id);
    const isCurrent = known?.entry === first.entry && known.failedAt === firstAt;
    // While a group is being redriven, its first dead letter is gone before it can be read.
    const example = isCurrent
      ? known.example
      : ((await this.read(id, first)) ?? (await this.read(id, last)) ?? known?.example);
    if (!example) return [];
    this.examples.delete(id);
    this.examples.set(id, { entry: first.entry, failedAt: firstAt, example });
    if (this.examples.size > MAX_GROUPS) this.examples.delete(this.examples.keys().next().value!);
    const times = { firstAt: new Date(firstAt), lastAt: new Date(lastAt) };
    return [{ id, ...example, error: { ...example.error }, count, ...times }];
  }

  private async read(id: string, place: Place): Promise<Example | undefined> {
    const [found] = await this.letters.matchingAt([place], {});
    if (!found || 'corrupt' in found) return undefined;
    const { id: actual, reason, pattern } = groupOf(found);
    const { name, message } = failureOf(found).error;
    return actual === id
      ? { consumer: found.letter.head.consumer, reason, error: { name, message }, pattern }
      : undefined;
  }
}
