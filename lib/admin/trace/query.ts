import * as check from '../../util/check.js';
import { filterProblem } from '../../util/subject.js';
import { show } from '../../util/text.js';
import { checkDate } from '../selection.js';
import type { TraceQuery } from './types.js';

export const DEFAULT_TRACE_LIMIT = 20;
export const MAX_TRACE_LIMIT = 200;
const CURSOR = /^([1-6]\.[^\s*>]{1,300}):(\d{1,15})$/;

/** A place in the search: the id of a `Source`, and a sequence in the stream that it reads. */
export interface Cursor {
  readonly source: string;
  readonly entry: number;
}

export const checkTraceCursor = check.is(
  "the `next` of a page, such as '1.ORDERS:120'",
  (after) => typeof after === 'string' && CURSOR.test(after),
);

const checkQuery = check.object({
  service: check.is("a name of at most 64 letters, digits, '-' and '_'", check.isServiceName),
  since: checkDate,
  after: checkTraceCursor,
  limit: check.wholeNumberUpTo(MAX_TRACE_LIMIT),
});

/** Returns what is wrong with the arguments of `trace`. */
export function traceProblems(subject: string, query: TraceQuery): string[] {
  const problem = subjectProblem(subject);
  return [...(problem ? [`${show(subject)} is not a valid subject: ${problem}.`] : []), ...checkQuery(query, '')];
}

/** Returns why the subject cannot be traced. A `*` or `>` inside a token is valid, as part of a literal subject. */
export function subjectProblem(subject: string): string | undefined {
  if (typeof subject !== 'string') return filterProblem(subject);
  return filterProblem(toFilter(subject).replace(/[^.]{2,}/g, (token) => token.replace(/[*>]/g, '_')));
}

/** Accepts a subject that was pasted with spaces around it, or copied from a handler with its `{name}` tokens. */
export function toFilter(subject: string): string {
  return subject.trim().replace(/(?<=^|\.)\{[A-Za-z_$][\w$]*\}(?=\.|$)/g, '*');
}

export function parseCursor(after = ''): Cursor {
  const [, source = '', entry = 0] = CURSOR.exec(after) ?? [];
  return { source, entry: Number(entry) };
}

export function formatCursor({ source, entry }: Cursor): string {
  return `${source}:${entry}`;
}

export function isBefore(first: Cursor, second: Cursor): boolean {
  return first.source === second.source ? first.entry < second.entry : first.source < second.source;
}
