import type { Command } from 'commander';
import { MAX_TIMERS_READ, type TimerQuery } from '../admin/timers.js';
import { Exit, type ExitCode, usage } from './exit.js';
import { note, print, printJson } from './output.js';
import type { Perform, Session } from './session.js';
import { withProgress } from './terminal.js';
import { timerTable } from './timer-view.js';
import { toCount, toName, toSubject, toTimerCursor, toTimerName } from './values.js';

export function addTimers(program: Command, perform: Perform): void {
  program
    .command('timers')
    .description('list waiting timers and delayed messages, in the order in which they were set')
    .option('--stream <name>', "only in this stream (default: the streams of the service's handlers)", toName)
    .option('--subject <filter>', 'only on matching subjects; * and > are allowed', toSubject)
    .option('--timer <name>', 'only timers with this name', toTimerName)
    .option('--limit <count>', 'list at most this many', toCount, 50)
    .option('--after <position>', 'start after this position, to get the next page', toTimerCursor)
    .action((query: TimerQuery & { limit: number }) => {
      if (query.limit > MAX_TIMERS_READ) usage(`--limit can be at most ${MAX_TIMERS_READ}.`);
      return perform((session) => list(session, query));
    });
}

async function list({ admin, json }: Session, query: TimerQuery): Promise<ExitCode> {
  const page = await withProgress(() => 'Reading timers', admin.listTimers(query));
  const { timers, next } = page;
  if (json) printJson(page);
  else if (timers.length > 0) print(timerTable(timers));
  else if (next) note(`None of these ${MAX_TIMERS_READ} timers matches.`);
  else if (query.stream) note('No timers found.');
  else note("No timers found in the streams of the service's handlers. To look in another, use --stream.");
  if (next && !json) note(`There are more. For the next page, run it again with --after ${next}`);
  return Exit.ok;
}
