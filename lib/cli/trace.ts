import { type Command, InvalidArgumentError } from 'commander';
import { JetStreamAdmin } from '../admin/admin.js';
import { checkTraceCursor, DEFAULT_TRACE_LIMIT, MAX_TRACE_LIMIT, subjectProblem } from '../admin/trace/query.js';
import type { TracePage, TraceQuery } from '../admin/trace/types.js';
import { systemClock } from '../util/clock.js';
import { usage } from './exit.js';
import { note, print, printJson } from './output.js';
import { toService, withAccount } from './session.js';
import { withProgress } from './terminal.js';
import { traceLines } from './trace-view.js';
import { toCount, toTime } from './values.js';

/** After this time the command prints what it has found, and where to go on. */
const SEARCH_MILLIS = 20_000;

type Query = TraceQuery & { limit: number };

export function addTrace(program: Command): void {
  program
    .command('trace')
    .description('find messages, and show what the handlers of all services have done with them')
    .argument('<subject>', "such as orders.42.placed, or in quotes 'orders.42.>'", toTracedSubject)
    .option('--since <time>', 'only messages stored since then: an ISO date, or a duration ago such as 2h', toTime)
    .option('--limit <count>', 'list at most this many', toCount, DEFAULT_TRACE_LIMIT)
    .option('--after <position>', 'start after this position, to get the next page', (text) => text.trim())
    .action(async (subject: string, flags: Query) => {
      if (flags.limit > MAX_TRACE_LIMIT) usage(`--limit can be at most ${MAX_TRACE_LIMIT}.`);
      if (flags.after !== undefined && checkTraceCursor(flags.after, '').length > 0) {
        usage('--after must be a position that this command has printed, such as 1.ORDERS:120.');
      }
      const { service = '', json } = program.opts<{ service?: string; json?: boolean }>();
      // The variable is set for the other commands. It must not silently hide the service in which the message is stuck.
      const isNarrowed = program.getOptionValueSource('service') === 'cli';
      const query = { ...flags, service: isNarrowed ? toService(service) : undefined };
      const page = await withAccount(program, (assembly) =>
        withProgress(() => 'Searching', collect(new JetStreamAdmin(assembly), subject, query)),
      );
      if (json) printJson(page);
      else show(page);
    });
}

function toTracedSubject(text: string): string {
  const problem = subjectProblem(text);
  if (problem) throw new InvalidArgumentError(`It is not a valid subject: ${problem}.`);
  return text;
}

/** Joins pages until there are `limit` messages, because a page also ends after a fixed amount of reading. */
async function collect(admin: JetStreamAdmin, subject: string, query: Query): Promise<TracePage> {
  const deadline = systemClock.now() + SEARCH_MILLIS;
  let all = await admin.trace(subject, query);
  while (all.next && all.messages.length < query.limit && systemClock.now() < deadline) {
    const page = await admin.trace(subject, { ...query, after: all.next, limit: query.limit - all.messages.length });
    const notes = [...new Set([...all.notes, ...page.notes])];
    all = { messages: [...all.messages, ...page.messages], next: page.next, notes };
  }
  return all;
}

function show({ messages, next, notes }: TracePage): void {
  if (messages.length > 0) print(traceLines(messages));
  else note(next ? 'No messages found so far.' : 'No messages found.');
  for (const text of notes) note(text);
  if (next) note(`There may be more. For the next page, run it again with --after ${next}`);
}
