import { createInterface } from 'node:readline';
import { finishesWithin, systemClock, Ticker } from '../util/clock.js';
import { CliError, Exit } from './exit.js';
import { escaped, note } from './output.js';

/** A prompt expires after this time, because the facts that it showed may have changed. */
const ANSWER_TIMEOUT = 300_000;
const FIRST_PROGRESS = 1000;
const CLEAR_LINE = '\r\x1b[K';

/** @throws CliError unless a person confirms on a terminal. A `y` from a pipe does not count. */
export async function confirm(consequence: string): Promise<void> {
  if (!process.stdin.isTTY || !process.stderr.isTTY) {
    throw new CliError(
      Exit.declined,
      `Nothing was changed. ${consequence} There is no terminal for confirmation, so add --yes to continue.`,
    );
  }
  process.stderr.write(`${escaped(consequence)} Go ahead? [y/N] `);
  // Without an `output`, readline does not change the terminal's mode, so Ctrl-C still sends a signal.
  const reader = createInterface({ input: process.stdin });
  let answer = '';
  const answered = new Promise((resolve) =>
    reader.once('close', resolve).once('line', (line) => {
      answer = line;
      resolve(line);
    }),
  );
  await finishesWithin(systemClock, ANSWER_TIMEOUT, answered);
  reader.close();
  if (!/^y(es)?$/i.test(answer.trim())) throw new CliError(Exit.declined, 'Not confirmed, so nothing was changed.');
}

/**
 * Shows progress on stderr once the work has taken a second. On a terminal it updates one line. Otherwise it prints a
 * line every five seconds.
 */
export async function withProgress<T>(describe: () => string, work: Promise<T>): Promise<T> {
  const { isTTY } = process.stderr;
  const start = systemClock.now();
  let wasShown = false;
  const interval = (): number => (!wasShown ? FIRST_PROGRESS : isTTY ? 250 : 5000);
  const ticker = new Ticker(systemClock, interval, () => {
    const line = `${describe()} (${Math.round((systemClock.now() - start) / 1000)}s)`;
    if (isTTY) process.stderr.write(CLEAR_LINE + escaped(line));
    else note(line);
    wasShown = true;
    return true;
  });
  ticker.start();
  try {
    return await work;
  } finally {
    ticker.stop();
    if (isTTY && wasShown) process.stderr.write(CLEAR_LINE);
  }
}

export function clearScreen(): void {
  process.stdout.write('\x1b[H\x1b[J');
}
