import { spawn } from 'node:child_process';
import { closeSync, openSync } from 'node:fs';

const living = new Set();
// For an end that skips the orderly one, such as an uncaught error.
process.on('exit', () => living.forEach((child) => child.kill('SIGKILL')));

/** A process whose output goes to the end of a file. `exited` gives its exit code, or its signal. */
export function startChild(command, args, logFile, { ipc = false } = {}) {
  const log = openSync(logFile, 'a');
  const child = spawn(command, args, { stdio: ['ignore', log, log, ...(ipc ? ['ipc'] : [])] });
  closeSync(log);
  living.add(child);
  const exited = new Promise((resolve) => {
    child.once('exit', (code, signal) => resolve(signal ?? code));
    child.on('error', ({ message }) => child.pid || resolve(message));
  }).finally(() => living.delete(child));
  return {
    process: child,
    exited,
    isAlive: () => living.has(child),
    stop(signal = 'SIGKILL') {
      child.kill(signal);
      return exited;
    },
  };
}
