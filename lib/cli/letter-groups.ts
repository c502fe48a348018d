import type { Command } from 'commander';
import type { DeadLetterGroup } from '../admin/groups/types.js';
import type { DeadLetterFilter } from '../admin/selection.js';
import { Exit, type ExitCode } from './exit.js';
import { addFilterFlags, filterOf } from './letter-filter.js';
import { withParkedKey } from './letter-key.js';
import { noLettersFound } from './letter-view.js';
import { counted, note, print, printJson } from './output.js';
import type { Perform, Session } from './session.js';
import { shortened, table, timestamp } from './table.js';
import { withProgress } from './terminal.js';

export function addLetterGroups(dlq: Command, perform: Perform): void {
  const command = dlq.command('groups').description('count dead letters by handler, reason and error, largest first');
  addFilterFlags(command).action((flags: DeadLetterFilter) => {
    const filter = filterOf(flags);
    return perform(async (session) => showGroups(session, await withParkedKey(session, filter)));
  });
}

async function showGroups({ admin, assembly, json }: Session, filter: DeadLetterFilter): Promise<ExitCode> {
  if (filter.consumer) await assembly.directory.recordOf(filter.consumer);
  const { groups, ungrouped } = await withProgress(() => 'Reading dead letters', admin.groupDeadLetters(filter));
  if (json) printJson({ groups, ungrouped });
  else if (groups.length > 0) print(groupTable(groups));
  else if (ungrouped === 0) note(noLettersFound(filter));
  if (ungrouped > 0 && !json) {
    note(`Not shown: ${counted(ungrouped, 'dead letter')}, in smaller groups or corrupt. \`dlq list\` names them.`);
  }
  return Exit.ok;
}

function groupTable(groups: readonly DeadLetterGroup[]): string[] {
  return table(
    ['GROUP', 'COUNT', 'CONSUMER', 'REASON', 'FIRST', 'LAST', 'ERROR'],
    groups.map(({ id, count, consumer, reason, firstAt, lastAt, error, pattern }) => [
      ...[id, count, consumer, reason, timestamp(firstAt), timestamp(lastAt)],
      shortened(`${error.name}: ${pattern}`, 120),
    ]),
  );
}
