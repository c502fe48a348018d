import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { constants } from 'node:os';
import { cleanUpOnExit } from '../../fixtures/cleanup.cjs';
import { fromRoot } from './paths.mjs';

const FORWARDED_SIGNALS = ['SIGINT', 'SIGTERM'];

/** Runs a script's body, which returns the exit code. An error is shown without its stack. No fixture outlives the script. */
export async function main(body) {
  try {
    cleanUpOnExit();
    process.exitCode = (await body(process.argv.slice(2))) ?? 0;
  } catch (error) {
    console.error(error.message);
    process.exitCode = 1;
  }
}

/** Runs a command on this terminal, by default from the project's root, and resolves to its exit code. */
export async function run(command, args, { env, shell, cwd = fromRoot() } = {}) {
  const child = spawn(command, args, {
    cwd,
    env: { ...process.env, ...env },
    shell,
    stdio: 'inherit',
  });
  // Signals are forwarded and the child is awaited, so that it is not orphaned and the caller can clean up.
  const forward = (signal) => child.kill(signal);
  for (const signal of FORWARDED_SIGNALS) process.on(signal, forward);
  try {
    const [code, signal] = await once(child, 'exit');
    return code ?? 128 + constants.signals[signal];
  } finally {
    for (const signal of FORWARDED_SIGNALS) process.off(signal, forward);
  }
}

export const runNode = (args, env) => run(process.execPath, args, { env });

/** Runs a command quietly and returns its output. If the command fails, the error's message includes the output. */
export function capture(command, args, options) {
  const result = spawnSync(command, args, { encoding: 'utf8', ...options });
  if (result.status === 0) return result.stdout;
  const reason = result.error?.message ?? (result.stderr || result.stdout).trim();
  throw new Error(`${command} failed: ${reason}`);
}
