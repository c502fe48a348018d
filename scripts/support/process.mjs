import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { constants } from 'node:os';
import { fromRoot } from './paths.mjs';

const FORWARDED_SIGNALS = ['SIGINT', 'SIGTERM'];

/** Runs a script's body. It returns the exit code; what it throws is shown without a stack. */
export async function main(body) {
  try {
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
  // Outliving the child leaves no orphan and lets the caller clean up.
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

/** Runs a command quietly and returns its output, which a failure carries as its message. */
export function capture(command, args, options) {
  const result = spawnSync(command, args, { encoding: 'utf8', ...options });
  if (result.status === 0) return result.stdout;
  const reason = result.error?.message ?? (result.stderr || result.stdout).trim();
  throw new Error(`${command} failed: ${reason}`);
}
