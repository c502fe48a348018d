import { sleep } from '../wait.mjs';
import { choose } from './target.mjs';

const delaysFor = (directions, millis) => Object.fromEntries(directions.map((direction) => [direction, millis]));

/** A cut first holds back the bytes for a moment, so that a request or its reply is really lost. */
export function cut(service) {
  return delayConnections(service, { delayOf: () => Infinity, endsInCut: () => true });
}

export function blackhole(service) {
  return delayConnections(service, { delayOf: () => Infinity, endsInCut: (plan) => plan.endsInCut });
}

export function delay(service) {
  return delayConnections(service, { delayOf: (plan) => plan.lag, endsInCut: () => false });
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
