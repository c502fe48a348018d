import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { killOnExit } from '../../fixtures/cleanup.cjs';
import type { WorkerConfig } from '../workers/job-worker';
import { onCleanup } from './cleanup';
import { until } from './wait';

export interface WorkerEvent {
  event: string;
  n: number;
  [detail: string]: any;
}

/** Runs a script of test/workers as a real process, killed after the test. */
export function spawnScript(script: string, config: object, nodeOptions: string[] = []) {
  const file = join(__dirname, '../../build/workers', `${script}.js`);
  const child = spawn(process.execPath, [...nodeOptions, file, JSON.stringify(config)], {
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  killOnExit(child);
  const events: WorkerEvent[] = [];
  createInterface(child.stdout).on('line', (line) => events.push(JSON.parse(line)));
  const worker = {
    events,
    hasExited: false,
    exited: once(child, 'close').then(([code, signal]) => {
      worker.hasExited = true;
      return { code, signal };
    }),
    signal: (signal: NodeJS.Signals) => child.kill(signal),
    seen: (event: string) => events.filter((each) => each.event === event),
    until: (event: string, count = 1) => until(() => worker.seen(event).length >= count),
  };
  onCleanup(() => {
    child.kill('SIGKILL');
    return worker.exited;
  });
  return worker;
}

export type Worker = ReturnType<typeof spawnScript>;

export const spawnWorker = (config: WorkerConfig) => spawnScript('job-worker', config);

export async function startWorker(config: WorkerConfig) {
  const worker = spawnWorker(config);
  await worker.until('ready');
  return worker;
}
