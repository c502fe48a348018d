import { canStore } from '../../core/topology/stored-subjects.js';
import { isOwnSubject } from '../../core/topology/names.js';
import { readSubject } from '../../core/topology/permissions.js';
import { covers, filterProblem } from '../../util/subject.js';
import type { Scope } from './scope.js';
import type { Search } from './search.js';
import { isOwnStream } from './streams.js';

const MAX_STREAMS = 20;
const MAX_SUGGESTIONS = 5;

/** Notes what the operator may have meant, after a whole search has found nothing. */
export async function noteHints(search: Search, scope: Scope): Promise<void> {
  const { filter, broker } = search;
  if (isOwnSubject(filter)) return search.note("The library's own subjects are not traced.");
  const problem = filterProblem(filter);
  if (problem) return search.note(`No message has the literal subject ${filter}. To match several, ${problem}.`);
  const names = (await broker.streamsFor('>')).filter((name) => !isOwnStream(name) && !/^(KV|OBJ)_/.test(name));
  const found = new Set<string>();
  const subjects: string[] = [];
  for (const name of new Set([...scope.streams.keys(), ...names].slice(0, MAX_STREAMS))) {
    // A stream that this user may not read is no loss here, since it does not hold the subject.
    const config = (await broker.mayPublish(readSubject(name))) && (await search.stream(name))?.config;
    if (!config) continue;
    const own = config.subjects?.filter((subject) => !isOwnSubject(subject)) ?? [];
    subjects.push(...own);
    for (const guess of new Set(guesses(filter, own).filter((each) => canStore(config, each)))) {
      if (found.size === MAX_SUGGESTIONS || search.isSpent) break;
      if (await broker.readHead(name, { next_by_subj: guess, seq: 1 })) found.add(guess);
    }
  }
  const meant = found.size > 0 ? `Did you mean ${[...found].join(' or ')}?` : '';
  const held = subjects.length > 0 ? `The streams hold subjects such as ${subjects.slice(0, 10).join(', ')}.` : '';
  const isHeld = (await broker.streamsFor(filter)).length > 0;
  // A source with no filter could copy any subject, so it is no sign that this one is right.
  const unless = scope.streams.size > 0 ? ', unless a source or a transform brings it' : '';
  if (!isHeld) search.note(`No stream holds the subject ${filter}${unless}. ${meant || held}`.trim());
  else if (meant) search.note(`No message has the subject ${filter}. ${meant}`);
}

/** Returns filters for a subject that was typed without its end, or without the start that a stream's subjects have. */
function guesses(filter: string, subjects: readonly string[]): string[] {
  const starts = subjects.flatMap((subject) => /^([^*>]+\.)[*>]/.exec(subject)?.[1] ?? []);
  const others = starts.filter((start) => !covers(`${start}>`, filter));
  const whole = [filter, ...others.flatMap((start) => [start + filter, `${start}*.${filter}`])];
  return whole.flatMap((each) => (each.endsWith('>') ? [each] : [each, `${each}.>`])).filter((each) => each !== filter);
}
