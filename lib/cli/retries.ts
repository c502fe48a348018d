import { type Command, InvalidArgumentError } from 'commander';
import { checkRetryCursor, MAX_RETRIES_LISTED } from '../admin/retries/list.js';
import type { RetryQuery, WaitingRetry } from '../admin/retries/types.js';
import { Exit, type ExitCode, usage } from './exit.js';
import { note, print, printJson } from './output.js';
import type { Perform, Session } from './session.js';
import { shortened, table, timestamp } from './table.js';
import { withProgress } from './terminal.js';
import { toCount, toName } from './values.js';

export function addRetries(program: Command, perform: Perform): void {
  const retries = program.command('retries').description('list messages that wait for a retry, and run one now');
  retries
    .command('list')
    .description('list the messages that have failed and will run again')
    .option('--consumer <name>', 'only those of this consumer', toName)
    .option('--limit <count>', 'list at most this many', toCount, 50)
    .option('--after <position>', 'start after this position, to get the next page', toCursor)
    .action((query: RetryQuery & { limit: number }) => {
      if (query.limit > MAX_RETRIES_LISTED) usage(`--limit can be at most ${MAX_RETRIES_LISTED}.`);
      return perform((session) => list(session, query));
    });
  retries
    .command('run')
    .description('end the backoff of one message, so that its next attempt starts now')
    .argument('<sequence>', "the message's sequence in your stream, as `retries list` and `trace` show it", toCount)
    .requiredOption('--consumer <name>', 'the consumer whose handler failed', toName)
    .action((sequence: number, { consumer }: { consumer: string }) =>
      perform((session) => run(session, consumer, sequence)),
    );
}

function toCursor(text: string): string {
  if (checkRetryCursor(text.trim(), '').length === 0) return text.trim();
  throw new InvalidArgumentError('It must be the position that the previous page printed, such as 120.');
}

async function list({ admin, json }: Session, query: RetryQuery): Promise<ExitCode> {
  const page = await withProgress(() => 'Reading retries', admin.listRetries(query));
  const { retries, next, unlisted } = page;
  if (json) printJson(page);
  else if (retries.length > 0) print(retryTable(retries));
  else note(next ? 'No retries on this page.' : 'No retries found.');
  if (json) return Exit.ok;
  if (unlisted) {
    note(`Not listed: ${unlisted.join(', ')}. A staged handler keeps its retries in SQL, and a broadcast in memory.`);
  }
  if (next) note(`There are more. For the next page, run it again with --after ${next}`);
  return Exit.ok;
}

function retryTable(retries: readonly WaitingRetry[]): string[] {
  return table(
    ['CONSUMER', 'SEQUENCE', 'SUBJECT', 'ATTEMPTS', 'NEXT TRY', 'ERROR'],
    retries.map(({ consumer, sequence, subject, attempts, nextTryAt, error }) => [
      ...[consumer, sequence, shortened(subject ?? '-'), attempts],
      ...[nextTryAt ? timestamp(nextTryAt) : 'unknown', shortened(`${error.name}: ${error.message}`)],
    ]),
  );
}

async function run({ admin, answer }: Session, consumer: string, sequence: number): Promise<ExitCode> {
  const retried = await withProgress(() => 'Ending the backoff', admin.retryNow(consumer, sequence));
  const done = `Message ${sequence} is due now. It runs as soon as a worker of ${consumer} can take it.`;
  answer({ consumer, sequence, retried }, retried ? [done] : []);
  if (retried) return Exit.ok;
  note(
    `Message ${sequence} is not waiting for a retry of ${consumer}. It may be due, running or settled, or someone ` +
      'has run it a moment ago. `retries list` shows those that wait.',
  );
  return Exit.notFound;
}
