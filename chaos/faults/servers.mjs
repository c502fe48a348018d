import { accountWith } from '../environment/account.mjs';
import { sleep, waitForAll } from '../wait.mjs';
import { choose } from './target.mjs';

export function restartServer(signal) {
  return async ({ servers }, plan) => {
    const server = choose(servers, plan);
    await server.stop(signal);
    await sleep(plan.millis);
    await server.start();
    return server.name;
  };
}

export async function restartCluster({ cluster, servers }, plan) {
  await cluster.kill();
  await sleep(plan.millis);
  await waitForAll(servers.map((server) => server.start()));
  return 'all';
}

export async function freezeServer({ servers }, plan) {
  const server = choose(servers, plan);
  server.signal('SIGSTOP');
  await sleep(plan.millis);
  server.signal('SIGCONT');
  return server.name;
}

/** Separates a server from both of the others, or only from one. Its clients stay connected to it. */
export function cutRoutes({ isSilent }) {
  return async ({ cluster, servers }, plan) => {
    const { name } = choose(servers, plan);
    const others = servers.map((server) => server.name).filter((other) => other !== name);
    const lost = plan.directions.length === 1 ? others : [choose(others, plan)];
    const proxies = lost.flatMap((other) => cluster.routeProxiesBetween(name, other));
    for (const proxy of proxies) {
      proxy.refusesConnections = true;
      if (isSilent) proxy.setDelay({ up: Infinity, down: Infinity });
      else proxy.cut();
    }
    await sleep(plan.millis);
    for (const proxy of proxies) {
      if (plan.endsInCut) proxy.cut();
      proxy.setDelay();
      proxy.refusesConnections = false;
    }
    return `${name} from ${lost.join(' and ')}`;
  };
}

/** Lowers the account's storage limit to what is in use, so that the servers refuse writes to every stream. */
export async function fillStore({ observer, servers }, plan) {
  const usage = await observer.jsm.getAccountInfo().catch(() => undefined);
  if (!usage?.storage) return undefined;
  for (const server of servers) server.reload(accountWith(usage.storage));
  await sleep(plan.millis);
  for (const server of servers) server.reload();
  return 'account';
}

/** A step-down counts as a fault only if a leader confirms it. During an election there is no leader. */
export function stepDown(kind) {
  return async ({ observer, groups }, plan) => {
    const name = choose(groups[kind], plan);
    const answer = observer.nc.request(`$JS.API.${kind}.LEADER.STEPDOWN.${name}`, '', { timeout: 1000 });
    return answer.then((reply) => reply.json().success && name).catch(() => undefined);
  };
}
