import type { Command } from 'commander';
import type { StatusOptions } from '../admin/status.js';
import { sleep, systemClock } from '../util/clock.js';
import { Exit, type ExitCode, toCliError, usage } from './exit.js';
import { print } from './output.js';
import type { Perform, Session } from './session.js';
import { problemsOf, statusLines } from './status-view.js';
import { timestamp } from './table.js';
import { clearScreen, withProgress } from './terminal.js';
import { toInterval } from './values.js';

const DEFAULT_INTERVAL = 2000;

/** One reading of the status, as JSON and as text. */
interface Reading {
  value: object;
  lines: string[];
  code: ExitCode;
}

export function addStatus(program: Command, perform: Perform): void {
  program
    .command('status')
    .description('show the lag, dead letters and problems of the service')
    .option('-w, --watch', 'refresh the status until Ctrl-C')
    .option('--interval <duration>', 'the time between refreshes with --watch (default: 2s)', toInterval)
    .option(
      '--stall-after <duration>',
      'report waiting work as stalled if none is settled for this long (default: 30s)',
      toInterval,
    )
    .action(({ watch, interval, ...options }: StatusOptions & { watch?: boolean; interval?: number }) => {
      if (interval && !watch) usage('--interval needs --watch.');
      return perform((session) =>
        watch ? keepShowing(session, options, interval ?? DEFAULT_INTERVAL) : showOnce(session, options),
      );
    });
}

async function showOnce(session: Session, options: StatusOptions): Promise<ExitCode> {
  const { value, lines, code } = await withProgress(() => 'Reading the status', read(session, options));
  session.answer(value, lines);
  return code;
}

async function keepShowing(session: Session, options: StatusOptions, interval: number): Promise<never> {
  for (;;) {
    const { value, lines } = await read(session, options).catch((error: unknown) => outage(session, error));
    const redraws = !session.json && process.stdout.isTTY;
    if (redraws) clearScreen();
    session.answer(value, lines);
    if (!session.json && !redraws) print(['']);
    await sleep(systemClock, interval);
  }
}

async function read(session: Session, options: StatusOptions): Promise<Reading> {
  const status = await session.admin.status(options);
  const code = problemsOf(status).length > 0 ? Exit.problems : Exit.ok;
  return reading(session, status, statusLines(status), code);
}

/** Turns a connection error into a reading, because operators use `--watch` during an outage. */
function outage(session: Session, error: unknown): Reading {
  const { exitCode, message } = toCliError(error);
  if (exitCode !== Exit.cannotConnect) throw error;
  return reading(session, { error: message }, [`The status could not be read: ${message}`], exitCode);
}

function reading({ assembly }: Session, value: object, lines: string[], code: ExitCode): Reading {
  const { service } = assembly.settings;
  const at = new Date();
  return { value: { service, at, ...value }, lines: [`Service ${service} at ${timestamp(at)}`, '', ...lines], code };
}
