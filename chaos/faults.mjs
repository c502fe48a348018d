import { SHUTDOWN_TIMEOUT } from './handlers.cjs';
import { sleep, waitForAll, within } from './wait.mjs';

const EXIT_TIMEOUT = SHUTDOWN_TIMEOUT + 10_000;

/**
 * The faults of one category run one after another, and the categories run in parallel. `duration` is a range of
 * milliseconds. `inject` resolves when the fault has ended, to the name of its target, or to undefined if it had none.
 */
export const FAULTS = {
  'worker-kill': { category: 'workers', duration: [100, 2000], inject: restartWorker('SIGKILL') },
  'worker-term': { category: 'workers', duration: [0, 500], inject: restartWorker('SIGTERM') },
  'worker-stop': { category: 'workers', duration: [500, 8000], inject: freezeWorker },
  'server-kill': { category: 'servers', duration: [200, 6000], inject: restartServer('SIGKILL') },
  'server-term': { category: 'servers', duration: [200, 6000], inject: restartServer('SIGTERM') },
  'cluster-kill': { category: 'servers', duration: [200, 1000], inject: restartCluster },
  'stream-leader': { category: 'leaders', duration: [0, 0], inject: stepDown('STREAM') },
  'consumer-leader': { category: 'leaders', duration: [0, 0], inject: stepDown('CONSUMER') },
  cut: { category: 'network', duration: [0, 100], inject: cut('nats') },
  delay: { category: 'network', duration: [500, 3000], inject: delay('nats') },
  blackhole: { category: 'network', duration: [500, 8000], inject: blackhole('nats') },
  'database-restart': { category: 'database', duration: [200, 2000], inject: restartDatabase },
  'database-cut': { category: 'database', duration: [0, 100], inject: cut('database') },
  'database-blackhole': { category: 'database', duration: [500, 5000], inject: blackhole('database') },
};

export const FAULT_SETS = {
  all: Object.keys(FAULTS),
  graceful: ['worker-term'],
  // None of these faults is an accepted cause for running a job twice.
  mild: ['worker-term', 'stream-leader', 'consumer-leader', 'cut', 'delay'],
  soak: Object.keys(FAULTS).filter((name) => !name.startsWith('worker-') && name !== 'cluster-kill'),
};

const choose = (items, { target }) => items[target % items.length];
const delaysFor = (directions, millis) => Object.fromEntries(directions.map((direction) => [direction, millis]));

function restartWorker(signal) {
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

async function restartCluster({ cluster, servers }, plan) {
  await cluster.kill();
  await sleep(plan.millis);
  await waitForAll(servers.map((server) => server.start()));
  return 'all';
}

async function restartDatabase({ database }, plan) {
  await database.stop();
  await sleep(plan.millis);
  await database.start();
  return 'postgres';
}

/** A step-down counts as a fault only if a leader confirms it. During an election there is no leader. */
function stepDown(kind) {
  return async ({ observer, groups }, plan) => {
    const name = choose(groups[kind], plan);
    const answer = observer.nc.request(`$JS.API.${kind}.LEADER.STEPDOWN.${name}`, '', { timeout: 1000 });
    return answer.then((reply) => reply.json().success && name).catch(() => undefined);
  };
}

/** Delays one client's connections for as long as the plan says. Only workers use the database. */
function delayConnections(service, { delayOf, endsInCut }) {
  return async ({ clients, workers }, plan) => {
    const client = choose(service === 'nats' ? clients : workers, plan);
    const proxies = client.proxies[service];
    if (!proxies.some(({ hasConnections }) => hasConnections)) return undefined;
    for (const proxy of proxies) proxy.setDelay(delaysFor(plan.directions, delayOf(plan)));
    await sleep(plan.millis);
    for (const proxy of proxies) {
      if (endsInCut(plan)) proxy.cut();
      proxy.setDelay();
    }
    return client.name;
  };
}

/** A cut first holds back the bytes for a moment, so that a request or its reply is really lost. */
function cut(service) {
  return delayConnections(service, { delayOf: () => Infinity, endsInCut: () => true });
}

function blackhole(service) {
  return delayConnections(service, { delayOf: () => Infinity, endsInCut: (plan) => plan.endsInCut });
}

function delay(service) {
  return delayConnections(service, { delayOf: (plan) => plan.lag, endsInCut: () => false });
}
