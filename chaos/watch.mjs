import { OBSERVER } from './environment/observer.mjs';
import { sleep } from './wait.mjs';

const INTERVAL = 2000;

/** Records any client or server that bypasses its proxy, until `isOver`. In a soak it also samples each client's resources. */
export async function watch({ cluster, servers, clients, record }, { soak }, isOver) {
  const proxies = clients.flatMap((client) => client.proxies.nats);
  for (; !isOver(); await sleep(INTERVAL)) {
    const [all, routes] = await Promise.all([
      listed(servers, 'connz', 'connections'),
      listed(servers, 'routez', 'routes'),
    ]);
    const connections = all.filter(({ name }) => name && name !== OBSERVER);
    for (const { remote_name: name, port } of routes) {
      const isProxied = cluster.routes.some(({ proxy }) => proxy.port === port || proxy.sourcePorts.has(port));
      if (!isProxied) record('bypass', { client: name });
    }
    for (const { name, port } of connections) {
      if (!proxies.some(({ sourcePorts }) => sourcePorts.has(port))) record('bypass', { client: name });
    }
    if (soak) for (const client of clients) sample(client, connections, record);
  }
}

/** Returns the connections that the running servers list on a monitoring page. */
async function listed(servers, page, field) {
  const pages = await Promise.allSettled(servers.map((server) => server.monitor(page)));
  return pages.flatMap(({ value }) => value?.[field] ?? []);
}

function sample(client, connections, record) {
  const own = connections.filter(({ name }) => name.startsWith(`${client.name}.`));
  const subscriptions = own.reduce((sum, connection) => sum + connection.subscriptions, 0);
  if (client.sample && own.length > 0) record('sample', { client: client.name, ...client.sample, subscriptions });
  client.sample = undefined;
  client.send('sample');
}
