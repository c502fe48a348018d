import { connectionsTo } from './rig/cluster.mjs';
import { OBSERVER } from './rig/observer.mjs';
import { sleep } from './wait.mjs';

const INTERVAL = 2000;

/** Until it is over, records any client that reaches a server past the proxy, and in a soak what each holds. */
export async function watch({ servers, clients, record }, { soak }, isOver) {
  for (; !isOver(); await sleep(INTERVAL)) {
    const connections = (await connectionsTo(servers)).filter(({ name }) => name && name !== OBSERVER);
    for (const { name, port } of connections) {
      if (!clients.some(({ nats }) => nats.dialledFrom.has(port))) record('bypass', { client: name });
    }
    if (soak) for (const client of clients) sample(client, connections, record);
  }
}

function sample(client, connections, record) {
  const own = connections.filter(({ name }) => name.startsWith(`${client.name}.`));
  const subscriptions = own.reduce((sum, connection) => sum + connection.subscriptions, 0);
  if (client.sample && own.length > 0) record('sample', { client: client.name, ...client.sample, subscriptions });
  client.sample = undefined;
  client.tell('sample');
}
