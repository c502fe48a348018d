import type { Command } from 'commander';
import type { DeadLetterQuery } from '../admin/selection.js';
import type { DeadLetter } from '../features/dead-letters/dead-letter.js';
import { CliError, Exit, type ExitCode, usage } from './exit.js';
import { addFilterFlags, filterOf } from './letter-filter.js';
import { addLetterGroups } from './letter-groups.js';
import { withParkedKey } from './letter-key.js';
import { letterJson, letterLines, letterTable, noLettersFound } from './letter-view.js';
import { note, print, printJson } from './output.js';
import type { Perform, Session } from './session.js';
import { withProgress } from './terminal.js';
import { toCount, toLetterId } from './values.js';

type Page = DeadLetterQuery & { limit: number };

export function addLetterReading(dlq: Command, perform: Perform): void {
  addFilterFlags(dlq.command('list').description('list dead letters, oldest first'))
    .option('--limit <count>', 'list at most this many', toCount, 50)
    .option('--after <id>', 'start after this dead letter, to get the next page', toLetterId)
    .action((flags: Page) => {
      const page = { ...filterOf(flags), limit: flags.limit, after: flags.after };
      return perform(async (session) => list(session, await withParkedKey(session, page)));
    });

  addLetterGroups(dlq, perform);

  dlq
    .command('show')
    .description('show one dead letter, with its headers, error and payload')
    .argument('<id>', 'a dead letter id, as shown by `dlq list`', toLetterId)
    .option('--raw', 'write only the original payload bytes, to a pipe or a file')
    .action((id: string, { raw = false }: { raw?: boolean }, command: Command) => {
      if (raw && command.optsWithGlobals().json) usage('Give either --raw or --json.');
      if (raw && process.stdout.isTTY) usage('--raw escapes nothing, so send it into a pipe or a file.');
      return perform((session) => showLetter(session, id, raw));
    });
}

export function noSuchLetters(ids: readonly string[], consumer?: string): CliError {
  const letter = `dead letter ${ids.join(', ')}${consumer ? ` of ${consumer}` : ''}`;
  return new CliError(Exit.notFound, `There is no ${letter}. Someone may have redriven or discarded it.`);
}

async function list({ admin, assembly, json }: Session, page: Page): Promise<ExitCode> {
  if (page.consumer) await assembly.directory.recordOf(page.consumer);
  const found: DeadLetter[] = [];
  const read = async (): Promise<void> => {
    for await (const letter of admin.eachDeadLetter({ ...page, limit: page.limit + 1 })) {
      // The table shows no payloads, so they are not kept in memory.
      found.push(json ? letter : { ...letter, data: new Uint8Array(0) });
    }
  };
  await withProgress(() => 'Reading dead letters', read());
  const letters = found.slice(0, page.limit);
  const next = found.length > page.limit ? letters.at(-1)!.id : null;
  if (json) printJson({ letters: letters.map(letterJson), next });
  else if (letters.length === 0) note(noLettersFound(page));
  else print(letterTable(letters));
  if (next && !json) note(`There are more. For the next page, run it again with --after ${next}`);
  return Exit.ok;
}

async function showLetter({ admin, json }: Session, id: string, raw: boolean): Promise<ExitCode> {
  const letter = await admin.getDeadLetter(id);
  if (!letter) throw noSuchLetters([id]);
  if (raw) process.stdout.write(letter.data);
  else if (json) printJson(letterJson(letter));
  else print(letterLines(letter));
  return Exit.ok;
}
