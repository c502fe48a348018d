import { messageOf } from '../util/error-text.js';
import { CliError, Exit, type ExitCode } from './exit.js';
import { note } from './output.js';

const EXIT_GRACE = 500;

let runningChange: AbortController | undefined;

/** Makes Ctrl-C and a closed pipe end the process without a stack trace. */
export function listenForStop(): void {
  process.on('SIGINT', () => (runningChange?.signal.aborted ? process.exit(Exit.interrupted) : stop(Exit.interrupted)));
  process.stderr.on('error', () => stop(Exit.closedPipe));
  process.stdout.on('error', (error: NodeJS.ErrnoException) => {
    if (error.code === 'EPIPE' || error.code === 'ECONNRESET') return stop(Exit.closedPipe);
    note(`error: Could not write the output: ${messageOf(error)}`);
    stop(Exit.failed);
  });
}

/**
 * Runs a change that takes several writes. The first Ctrl-C only aborts its signal, so that it stops at a safe point.
 */
export async function runChange<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  runningChange = new AbortController();
  try {
    return await work(runningChange.signal);
  } finally {
    runningChange = undefined;
  }
}

/**
 * Sets the exit code, and forces an exit soon after stdout is flushed. The process normally ends by itself, but the
 * NATS client can leave a socket open if the server never sent its greeting.
 */
export function exitWhenWritten(code: ExitCode): void {
  process.exitCode = code;
  process.stdout.write('', () => setTimeout(() => process.exit(), EXIT_GRACE).unref());
}

function stop(code: ExitCode): void {
  if (!runningChange) process.exit(code);
  runningChange.abort(new CliError(code, 'Interrupted.'));
}
