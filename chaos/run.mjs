import { BREAKS } from './breaks.mjs';
import { now, readHistory } from './history.mjs';
import { allOf, withRig } from './rig/rig.mjs';
import { injectFaults } from './schedule.mjs';
import { eventually, sleep, within } from './wait.mjs';
import { watch } from './watch.mjs';

/** Draining fails after this long with no change in the backlog, or after `DRAIN_LIMIT` in all. */
const STANDSTILL = 30_000;
const DRAIN_LIMIT = 150_000;
/** A consumer's counts trail behind its stream, so one empty reading is not enough. */
const EMPTY_READINGS = 4;

/** One seed, from starting the servers to reading what they hold. Gives what the checks need. */
export function runSeed(folder, settings) {
  return withRig(folder, settings, async (rig) => {
    const { observer, workers, publisher } = rig;
    const sabotage = BREAKS[settings.breaks]?.driver;
    await sabotage?.beforeStart?.(rig);
    for (const worker of workers) worker.start();
    await eventually('the workers to start', () => workers.every(({ isReady }) => isReady));
    const groups = await eventually('the list of consumers', () => observer.groups());
    publisher.start();
    await eventually('the publisher to start', () => publisher.isReady);

    let isOver = false;
    const faults = injectFaults({ ...rig, groups }, settings).finally(() => (isOver = true));
    await allOf([faults, watch(rig, settings, () => isOver), sabotage?.underLoad?.(rig)]);
    rig.record('calm');
    const left = await drain(rig);
    rig.record('drained');
    await sabotage?.afterDrain?.(rig);
    const state = await observer.state();
    return { ...state, left, events: readHistory(folder), settings, server: observer.nc.info.version };
  });
}

/** Only watches. Gives what is left to do when it gives up. */
async function drain({ observer, publisher, workers }) {
  const deadline = now() + DRAIN_LIMIT;
  if (!(await within(DRAIN_LIMIT, () => !publisher.child.isAlive()))) return ['the publisher has not finished'];
  let [left, changedAt, emptyReadings] = [[], now(), 0];
  for (; emptyReadings < EMPTY_READINGS; await sleep(250)) {
    const backlog = await observer.backlog().catch(({ message }) => [`no status: ${message}`]);
    backlog.push(...workers.filter(({ isReady }) => !isReady).map(({ name }) => `${name} has not started`));
    if (String(backlog) !== String(left)) [left, changedAt] = [backlog, now()];
    emptyReadings = left.length === 0 ? emptyReadings + 1 : 0;
    if (now() > Math.min(deadline, changedAt + STANDSTILL)) break;
  }
  return left;
}
