import { SHUTDOWN_TIMEOUT } from '../handlers.cjs';
import { sleep, within } from '../wait.mjs';
import { choose } from './target.mjs';

const EXIT_TIMEOUT = SHUTDOWN_TIMEOUT + 10_000;

export function restartWorker(signal) {
  return async ({ workers, record }, plan) => {
    const worker = choose(workers, plan);
    if (!worker.child.isAlive()) return undefined;
    void worker.stop(signal);
    if (!(await within(EXIT_TIMEOUT, () => !worker.child.isAlive()))) record('hung', { client: worker.name });
    await worker.stop();
    await sleep(plan.millis);
    worker.start();
    return worker.name;
  };
}

export async function freezeWorker({ workers }, plan) {
  const { name, child } = choose(workers, plan);
  if (!child.process.kill('SIGSTOP')) return undefined;
  await sleep(plan.millis);
  child.process.kill('SIGCONT');
  return name;
}
