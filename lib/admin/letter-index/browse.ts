import { readsInFlight } from '../../broker/broker.js';
import type { Context } from '../../core/context.js';
import type { DeadLetter } from '../../features/dead-letters/dead-letter.js';
import { type Found, isParkedId, isPassed } from '../found.js';
import { type Letters, type Place, placeOf } from '../letters.js';
import type { DeadLetterQuery } from '../selection.js';
import type { LetterIndex } from './letter-index.js';

/** How long the index reads before the page is tried again. A page at the start of the list needs only one such step. */
const STEP = 100;

type Listed = Omit<DeadLetter, 'data'> & { size: number };

/** Returns one page without payloads. The index finds the dead letters, and each one is then read from the server. */
export async function browse(
  { broker, clock }: Context,
  letters: Letters,
  index: LetterIndex,
  { after, limit = 1000, ...filter }: DeadLetterQuery,
  timeLimit: number,
): Promise<{ letters: Listed[]; next: string | null }> {
  const deadline = clock.now() + timeLimit;
  const page: Listed[] = [];
  /** Every matching dead letter up to this place is on the page. */
  let place = placeOf(after);
  const add = async (found: Found): Promise<void> => {
    const letter = isPassed(found) ? undefined : await letters.openOrReport(found);
    if (!letter) return;
    const { data, ...rest } = letter;
    page.push({ ...rest, size: data.length });
  };
  // One more than the limit is looked for, so that the last page has no `next`.
  const mustStop = (): boolean => page.length > limit || clock.now() >= deadline;
  const result = (isAtEnd: boolean): { letters: Listed[]; next: string | null } => {
    if (page.length > limit) return { letters: page.slice(0, limit), next: page[limit - 1]!.id };
    return { letters: page, next: isAtEnd ? null : `${place.isParked ? 'p' : ''}${place.entry}-00000000` };
  };

  for (;;) {
    const view = await index.view(Math.min(deadline, clock.now() + STEP));
    const rows = [...view.matching(filter, place)];
    for (let at = 0; at < rows.length;) {
      const some = rows.slice(at, at + Math.min(readsInFlight(broker.maxPayload), limit + 1 - page.length));
      at += some.length;
      for (const found of await letters.matchingAt(some, filter)) await add(found);
      place = some.at(-1)!;
      if (mustStop() && (at < rows.length || page.length > limit)) return result(false);
    }
    if (!view.end) return result(true);
    if (isBefore(place, view.end)) place = view.end;
    if (view.unindexed) break;
    if (mustStop()) return result(false);
  }
  for await (const found of letters.after(place, filter)) {
    if (await letters.matches(found, filter)) await add(found);
    place = { isParked: isParkedId(found.id), entry: found.letter.entry };
    if (mustStop()) return result(false);
  }
  return result(true);
}

function isBefore(a: Place, b: Place): boolean {
  return a.isParked === b.isParked ? a.entry < b.entry : b.isParked;
}
