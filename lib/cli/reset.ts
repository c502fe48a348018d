import { type Command, Option } from 'commander';
import type { ResetOptions, ResetResult } from '../admin/reset.js';
import { Exit, type ExitCode } from './exit.js';
import type { Perform, Session } from './session.js';
import { runChange } from './stop.js';
import { confirm, withProgress } from './terminal.js';
import { toCount, toName, toTime } from './values.js';

type Flags = ResetOptions & { yes?: boolean };

const FINISHED_WORK =
  'A handler with `idempotency` or `transactional` skips the work that it has finished; --reprocess runs that again too.';

export function addReset(program: Command, perform: Perform): void {
  program
    .command('reset')
    .description(
      'move a consumer to a sequence or a time, to replay messages (default: to its oldest unsettled message)',
    )
    .argument('<consumer>', 'the consumer name, as shown by `status`', toName)
    .addOption(
      new Option('--sequence <number>', 'deliver from this stream sequence').argParser(toCount).conflicts('time'),
    )
    .option('--time <time>', 'deliver from this time: an ISO date, or a duration ago such as 2h', toTime)
    .option('--reprocess', 'also rerun finished messages, which `idempotency` or the inbox would skip')
    .option('--force', 'allow skipping messages that were not handled')
    .option('--dry-run', 'check the command and show what it would do, but change nothing')
    .option('-y, --yes', 'do not ask for confirmation')
    .action((consumer: string, flags: Flags) => perform((session) => reset(session, consumer, flags)));
}

async function reset({ admin, answer }: Session, consumer: string, { yes, ...options }: Flags): Promise<ExitCode> {
  const { dryRun = false, reprocess = false } = options;
  const move = ({ from, sequence, deliveredUpTo }: ResetResult): string =>
    `${consumer} from sequence ${from} to ${sequence}` +
    (sequence > from ? ', skipping any of its messages in between' : '') +
    (sequence <= deliveredUpTo ? `, delivering sequences ${sequence} to ${deliveredUpTo} again, finished or not` : '') +
    (reprocess ? ', forgetting all the work that it has finished' : '');
  const describe = (verb: string, result: ResetResult): string =>
    `${verb} ${move(result)}.${!reprocess && result.sequence <= result.deliveredUpTo ? ` ${FINISHED_WORK}` : ''}`;
  if (!yes && !dryRun)
    await confirm(describe('This resets', await admin.reset(consumer, { ...options, dryRun: true })));
  const resetting = runChange(() => admin.reset(consumer, options));
  const result = await withProgress(() => `Resetting ${consumer}`, resetting);
  answer({ consumer, ...result, reprocess, dryRun }, [describe(dryRun ? 'Would reset' : 'Reset', result)]);
  return Exit.ok;
}
