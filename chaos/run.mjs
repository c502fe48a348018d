import { BREAKS } from './breaks.mjs';
import { withEnvironment } from './environment/environment.mjs';
import { now, readHistory } from './history.mjs';
import { injectFaults } from './schedule.mjs';
import { eventually, sleep, waitForAll, within } from './wait.mjs';
import { watch } from './watch.mjs';

/** Draining fails after this long with no change in the backlog, or after `DRAIN_LIMIT` in all. */
const STALL_LIMIT = 30_000;
const DRAIN_LIMIT = 150_000;
/** A consumer's counts lag behind its stream, so one empty reading is not enough. */
const EMPTY_READINGS = 4;

/** Runs one seed, from starting the servers to reading their final state. Returns the input for the checks. */
export function runSeed(folder, settings) {
  return withEnvironment(folder, settings, async (environment) => {
    const { observer, workers, publisher } = environment;
    const breakHooks = BREAKS[settings.breaks]?.driver;
    await breakHooks?.beforeStart?.(environment);
    for (const worker of workers) worker.start();
    await eventually('the workers to start', () => workers.every(({ isReady }) => isReady));
    const groups = await eventually('the list of consumers', () => observer.groups());
    publisher.start();
    await eventually('the publisher to start', () => publisher.isReady);

    let isOver = false;
    const faults = injectFaults({ ...environment, groups }, settings).finally(() => (isOver = true));
    await waitForAll([faults, watch(environment, settings, () => isOver), breakHooks?.underLoad?.(environment)]);
    environment.record('faults-ended');
    const left = await drain(environment);
    environment.record('drained');
    await breakHooks?.afterDrain?.(environment);
    const state = await observer.state();
    return { ...state, left, events: readHistory(folder), settings, server: observer.nc.info.version };
  });
}

/** Waits for the backlog to empty, without helping. Returns the work that is left if it times out. */
async function drain({ observer, publisher, workers }) {
  const deadline = now() + DRAIN_LIMIT;
  if (!(await within(DRAIN_LIMIT, () => !publisher.child.isAlive()))) return ['the publisher has not finished'];
  let left = [];
  let changedAt = now();
  let emptyReadings = 0;
  for (; emptyReadings < EMPTY_READINGS; await sleep(250)) {
    const backlog = await observer.backlog().catch(({ message }) => [`no status: ${message}`]);
    backlog.push(...workers.filter(({ isReady }) => !isReady).map(({ name }) => `${name} has not started`));
    if (String(backlog) !== String(left)) {
      left = backlog;
      changedAt = now();
    }
    emptyReadings = left.length === 0 ? emptyReadings + 1 : 0;
    if (now() > Math.min(deadline, changedAt + STALL_LIMIT)) break;
  }
  return left;
}
