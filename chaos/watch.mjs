import { OBSERVER } from './environment/observer.mjs';
import { sleep } from './wait.mjs';

const INTERVAL = 2000;

/** Records any client that bypasses its proxy, until `isOver`. In a soak it also samples each client's resources. */
export async function watch({ servers, clients, record }, { soak }, isOver) {
  const proxies = clients.flatMap((client) => client.proxies.nats);
  for (; !isOver(); await sleep(INTERVAL)) {
    const connections = (await connectionsTo(servers)).filter(({ name }) => name && name !== OBSERVER);
    for (const { name, port } of connections) {
      if (!proxies.some(({ sourcePorts }) => sourcePorts.has(port))) record('bypass', { client: name });
    }
    if (soak) for (const client of clients) sample(client, connections, record);
  }
}

/** Returns the client connections that the running servers report. */
async function connectionsTo(servers) {
  const pages = await Promise.allSettled(servers.map((server) => server.monitor('connz')));
  return pages.flatMap(({ value }) => value?.connections ?? []);
}

function sample(client, connections, record) {
  const own = connections.filter(({ name }) => name.startsWith(`${client.name}.`));
  const subscriptions = own.reduce((sum, connection) => sum + connection.subscriptions, 0);
  if (client.sample && own.length > 0) record('sample', { client: client.name, ...client.sample, subscriptions });
  client.sample = undefined;
  client.send('sample');
}
