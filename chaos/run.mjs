import { BROKEN_FOR, REDRIVEN } from './app/jobs.mjs';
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
/** A health check takes three seconds at most, and the next one begins a second later. */
const HEALTH_LIMIT = 5000;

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
    let left = await drain(environment);
    environment.record('drained');
    if (left.length === 0) left = await redriveTheRest(environment);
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
    backlog.push(...workers.flatMap(problemsOf));
    if (String(backlog) !== String(left)) {
      left = backlog;
      changedAt = now();
    }
    emptyReadings = left.length === 0 ? emptyReadings + 1 : 0;
    if (now() > Math.min(deadline, changedAt + STALL_LIMIT)) break;
  }
  return left;
}

function problemsOf({ name, isReady, health }) {
  if (!isReady) return [`${name} has not started`];
  if (!(now() - health?.at < HEALTH_LIMIT)) return [`the health check of ${name} does not return`];
  return health.problems.map((problem) => `${name}: ${problem}`);
}

/** Once every broken job is mended, one more redrive has to leave none of them, and no parked key. */
async function redriveTheRest(environment) {
  await sleep(BROKEN_FOR);
  for (const selection of REDRIVEN) await environment.observer.admin.redrive(selection);
  return drain(environment);
}
