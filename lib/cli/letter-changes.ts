import type { Command } from 'commander';
import { changeLetters } from '../admin/change-all.js';
import { type DeadLetterFilter, type DeadLetterSelection, namesHandlers } from '../admin/selection.js';
import { CliError, Exit, type ExitCode, toCliError, usage } from './exit.js';
import { Differences } from './letter-differences.js';
import { addFilterFlags, filterOf } from './letter-filter.js';
import { withParkedKey } from './letter-key.js';
import { noSuchLetters } from './letter-reading.js';
import { noLettersFound } from './letter-view.js';
import { counted, note } from './output.js';
import type { Perform, Session } from './session.js';
import { runChange } from './stop.js';
import { confirm, withProgress } from './terminal.js';
import { toLetterId } from './values.js';

const WORDS = {
  redrive: { doing: 'Redriving', did: 'Redrove', done: 'redriven' },
  discard: { doing: 'Discarding', did: 'Discarded', done: 'discarded' },
} as const;

type Verb = keyof typeof WORDS;
type Flags = DeadLetterFilter & { all?: boolean; dryRun?: boolean; yes?: boolean };
type Tally = { count: number; missing: string[] };

const letters = (count: number): string => counted(count, 'dead letter');

export function addLetterChanges(dlq: Command, perform: Perform): void {
  const add = (verb: Verb, description: string): Command =>
    addFilterFlags(dlq.command(verb).description(description))
      .argument('[ids...]', 'dead letter ids, as shown by `dlq list`', (id, ids: string[] = []) => [
        ...ids,
        toLetterId(id),
      ])
      .option('--all', 'select all that match the filters; without --consumer, this covers every consumer')
      .option('--dry-run', 'only count the dead letters, and change nothing')
      .action((ids: string[], flags: Flags) => {
        const selection = selectionOf(verb, ids, flags);
        const isUnconfirmedDiscard = verb === 'discard' && flags.yes && !flags.dryRun;
        return perform(async (session) => {
          const wanted = await withParkedKey(session, selection, isUnconfirmedDiscard);
          return change(session, verb, wanted, verb === 'discard' && !flags.yes);
        });
      });
  add(
    'redrive',
    'run dead letters again, in the handler that failed; a parked key is released with all its messages',
  ).option('-y, --yes', 'has no effect here');
  add('discard', 'delete dead letters permanently').option('-y, --yes', 'do not ask for confirmation');
}

function selectionOf(verb: Verb, ids: string[], flags: Flags): DeadLetterSelection {
  const { consumer, ...filter } = filterOf(flags);
  const { all, dryRun = false } = flags;
  const [narrowedBy] = Object.entries(filter).find(([, value]) => value !== undefined) ?? [];
  if (ids.length > 0) {
    if (all || narrowedBy) usage(`Give either ids or --${narrowedBy ?? 'all'}.`);
    return { ids, consumer, dryRun };
  }
  if (!namesHandlers(flags) && !all) {
    usage(`Say what to ${verb}: ids, --consumer, or --all for every consumer. --group or --key is enough too.`);
  }
  if (verb === 'discard' && !all && !narrowedBy)
    usage(`Add a filter, or --all to discard every dead letter of ${consumer}.`);
  return { ...filter, consumer, dryRun };
}

async function change(
  session: Session,
  verb: Verb,
  wanted: DeadLetterSelection,
  mustConfirm: boolean,
): Promise<ExitCode> {
  const { dryRun } = wanted;
  const differences = new Differences();
  const { count, missing } = await (mustConfirm && !dryRun
    ? askAndDiscard(session, wanted)
    : apply(session, verb, { ...wanted, onDifference: differences.add }));
  const { did, done } = WORDS[verb];
  session.answer({ [done]: count, missing, dryRun }, [`${dryRun ? `Would ${verb}` : did} ${letters(count)}.`]);
  differences.explain(wanted).forEach(note);
  if (wanted.group && missing.length > 0) throw new CliError(Exit.notFound, noLettersFound(wanted));
  if (wanted.key !== undefined && count === 0) note(noLettersFound(wanted));
  if (missing.length > 0) throw noSuchLetters(missing, wanted.consumer);
  return Exit.ok;
}

async function askAndDiscard(session: Session, wanted: DeadLetterSelection): Promise<Tally> {
  // `until` leaves out dead letters that arrive while the prompt is open, because the operator did not agree to those.
  const until = new Date(Math.min(Date.now(), wanted.until?.getTime() ?? Infinity));
  const selection = wanted.ids ? wanted : { ...wanted, until };
  const preview = await apply(session, 'discard', { ...selection, dryRun: true });
  if (preview.count === 0) return preview;
  const owner = wanted.consumer ?? `the service ${session.assembly.settings.service}`;
  const neverRan =
    wanted.reason || wanted.ids
      ? 0
      : (await apply(session, 'discard', { ...selection, reason: 'parked', dryRun: true })).count;
  const warning = neverRan > 0 ? ` ${neverRan} of them never failed, and only wait behind a parked key's failure.` : '';
  await confirm(`This deletes ${letters(preview.count)} of ${owner} permanently.${warning}`);
  return apply(session, 'discard', selection);
}

async function apply({ admin, assembly }: Session, verb: Verb, selection: DeadLetterSelection): Promise<Tally> {
  const { dryRun } = selection;
  let count = 0;
  const work = (signal?: AbortSignal): Promise<Tally> =>
    changeLetters(admin, assembly, verb, selection, (soFar) => (count = soFar), signal);
  const { doing, done } = WORDS[verb];
  try {
    const describe = (): string => `${dryRun ? 'Counting' : doing}: ${letters(count)} so far`;
    return await withProgress(describe, dryRun ? work() : runChange(work));
  } catch (error) {
    if (dryRun || count === 0) throw error;
    const { exitCode, message } = toCliError(error);
    throw new CliError(exitCode, `${message.replace(/\.?$/, '.')} It stopped with ${letters(count)} ${done}.`);
  }
}
