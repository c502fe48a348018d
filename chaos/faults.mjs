import { SHUTDOWN_TIMEOUT } from './handlers.cjs';
import { allOf } from './rig/rig.mjs';
import { sleep, within } from './wait.mjs';

const EXIT_PATIENCE = SHUTDOWN_TIMEOUT + 10_000;

/**
 * Faults of one lane follow each other, and the lanes run side by side. `lasts` is a range of milliseconds.
 * `inject` resolves when the fault is mended, to what it hit, or to nothing if there was nothing to hit.
 */
export const FAULTS = {
  'worker-kill': { lane: 'workers', lasts: [100, 2000], inject: restartWorker('SIGKILL') },
  'worker-term': { lane: 'workers', lasts: [0, 500], inject: restartWorker('SIGTERM') },
  'worker-stop': { lane: 'workers', lasts: [500, 8000], inject: freezeWorker },
  'server-kill': { lane: 'servers', lasts: [200, 6000], inject: restartServer('SIGKILL') },
  'server-term': { lane: 'servers', lasts: [200, 6000], inject: restartServer('SIGTERM') },
  'cluster-kill': { lane: 'servers', lasts: [200, 1000], inject: restartCluster },
  'stream-leader': { lane: 'leaders', lasts: [0, 0], inject: stepDown('STREAM') },
  'consumer-leader': { lane: 'leaders', lasts: [0, 0], inject: stepDown('CONSUMER') },
  cut: { lane: 'network', lasts: [0, 100], inject: cut('nats') },
  delay: { lane: 'network', lasts: [500, 3000], inject: delay('nats') },
  blackhole: { lane: 'network', lasts: [500, 8000], inject: blackhole('nats') },
  'database-restart': { lane: 'database', lasts: [200, 2000], inject: restartDatabase },
  'database-cut': { lane: 'database', lasts: [0, 100], inject: cut('database') },
  'database-blackhole': { lane: 'database', lasts: [500, 5000], inject: blackhole('database') },
};

export const FAULT_SETS = {
  all: Object.keys(FAULTS),
  graceful: ['worker-term'],
  // The checks excuse no second run by any of these.
  mild: ['worker-term', 'stream-leader', 'consumer-leader', 'cut', 'delay'],
  soak: Object.keys(FAULTS).filter((name) => !name.startsWith('worker-') && name !== 'cluster-kill'),
};

const choose = (items, { target }) => items[target % items.length];
const each = (ways, millis) => Object.fromEntries(ways.map((way) => [way, millis]));

function restartWorker(signal) {
  return async ({ workers, record }, plan) => {
    const worker = choose(workers, plan);
    if (!worker.child.isAlive()) return undefined;
    void worker.stop(signal);
    if (!(await within(EXIT_PATIENCE, () => !worker.child.isAlive()))) record('hung', { client: worker.name });
    await worker.stop();
    await sleep(plan.millis);
    worker.start();
    return worker.name;
  };
}

async function freezeWorker({ workers }, plan) {
  const { name, child } = choose(workers, plan);
  if (!child.process.kill('SIGSTOP')) return undefined;
  await sleep(plan.millis);
  child.process.kill('SIGCONT');
  return name;
}

function restartServer(signal) {
  return async ({ servers }, plan) => {
    const server = choose(servers, plan);
    await server.stop(signal);
    await sleep(plan.millis);
    await server.start();
    return server.name;
  };
}

async function restartCluster({ servers }, plan) {
  await Promise.all(servers.map((server) => server.stop('SIGKILL')));
  await sleep(plan.millis);
  await allOf(servers.map((server) => server.start()));
  return 'all';
}

async function restartDatabase({ database }, plan) {
  await database.stop();
  await sleep(plan.millis);
  await database.start();
  return 'postgres';
}

/** It counts only if a leader says that it has stepped down. There may be none. */
function stepDown(kind) {
  return async ({ observer, groups }, plan) => {
    const name = choose(groups[kind], plan);
    const answer = observer.nc.request(`$JS.API.${kind}.LEADER.STEPDOWN.${name}`, '', { timeout: 1000 });
    return answer.then((reply) => reply.json().success && name).catch(() => undefined);
  };
}

/** Disturbs one client's link for as long as the plan says. Only workers use the database. */
function onLink(side, disturb, endsInCut) {
  return async ({ clients, workers }, plan) => {
    const client = choose(side === 'nats' ? clients : workers, plan);
    const link = client[side];
    if (!link.isInUse) return undefined;
    link.delay(disturb(plan));
    await sleep(plan.millis);
    if (endsInCut(plan)) link.cut();
    link.delay();
    return client.name;
  };
}

/** It swallows a moment's bytes first, so that a request or its answer is really lost. */
function cut(side) {
  return onLink(
    side,
    ({ way }) => each(way, Infinity),
    () => true,
  );
}

function blackhole(side) {
  return onLink(
    side,
    ({ way }) => each(way, Infinity),
    ({ endsInCut }) => endsInCut,
  );
}

function delay(side) {
  return onLink(
    side,
    ({ way, lag }) => each(way, lag),
    () => false,
  );
}
