import { spawn } from 'node:child_process';
import { closeSync, openSync } from 'node:fs';
import { killOnExit } from '../../fixtures/cleanup.cjs';

/** Starts a Node process whose output is appended to a file. `exited` resolves to its exit code or its signal. */
export function startChild(args, logFile) {
  const log = openSync(logFile, 'a');
  const child = spawn(process.execPath, args, { stdio: ['ignore', log, log, 'ipc'] });
  closeSync(log);
  killOnExit(child);
  let isAlive = true;
  const exited = new Promise((resolve) => {
    child.once('exit', (code, signal) => resolve(signal ?? code));
    child.on('error', ({ message }) => {
      // A process that could not be started has no id, and emits no 'exit'.
      if (!child.pid) resolve(message);
    });
  }).finally(() => {
    isAlive = false;
  });
  return {
    process: child,
    exited,
    isAlive: () => isAlive,
    stop(signal = 'SIGKILL') {
      child.kill(signal);
      return exited;
    },
  };
}
