import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { eventually } from '../wait.mjs';
import { startChild } from './child.mjs';
import { freePort } from './ports.mjs';

export const REPLICAS = 3;

/** One node of the cluster, which keeps its ports and its store when it is started again. */
class Server {
  constructor(folder, name, [port, routePort, monitorPort]) {
    Object.assign(this, { folder, name, port, routePort, monitorPort });
    this.url = `nats://127.0.0.1:${port}`;
  }

  configure(peers) {
    const routes = peers.map(({ routePort }) => `"nats://127.0.0.1:${routePort}"`);
    // Without `no_advertise`, clients would learn the servers' own addresses and reconnect past the proxy.
    const config = `server_name: ${this.name}
listen: "127.0.0.1:${this.port}"
http: "127.0.0.1:${this.monitorPort}"
jetstream { store_dir: ${JSON.stringify(this.path('store'))} }
cluster { name: chaos, listen: "127.0.0.1:${this.routePort}", routes: [${routes}], no_advertise: true }
`;
    writeFileSync(this.path('conf'), config);
  }

  async start() {
    this.child = startChild(process.env.NATS_SERVER_BIN, ['-c', this.path('conf')], this.path('log'));
    await eventually(`the server ${this.name} to start`, () => this.monitor('varz'));
  }

  async stop(signal) {
    await this.child?.stop(signal);
  }

  async monitor(page) {
    const response = await fetch(`http://127.0.0.1:${this.monitorPort}/${page}`, { signal: AbortSignal.timeout(5000) });
    return response.json();
  }

  path(extension) {
    return join(this.folder, `${this.name}.${extension}`);
  }
}

/** Three servers, not started yet. */
export async function createCluster(folder) {
  const servers = [];
  for (let index = 0; index < REPLICAS; index++) {
    servers.push(new Server(folder, `nats${index}`, [await freePort(), await freePort(), await freePort()]));
  }
  for (const server of servers) server.configure(servers);
  return servers;
}

/** The clients of the servers that are up, as those see them. */
export async function connectionsTo(servers) {
  const pages = await Promise.allSettled(servers.map((server) => server.monitor('connz')));
  return pages.flatMap(({ value }) => value?.connections ?? []);
}
