import { jetstream, jetstreamManager } from '@nats-io/jetstream';
import { connect, type NodeConnectionOptions } from '@nats-io/transport-node';
import { NatsCluster } from '../../fixtures/nats-cluster.cjs';
import { NatsServer as ServerFixture } from '../../fixtures/nats-server.cjs';
import { freePort, releasePorts } from '../../fixtures/ports.cjs';
import { onCleanup } from './cleanup';
import { borrowServer } from './spare-server';

export { freePort };

afterAll(releasePorts);

/** Opens the test's own connection, which acts as the operator and as other services. */
async function connectTo(url: string, options: NodeConnectionOptions = {}) {
  const nc = await connect({ servers: url, maxReconnectAttempts: -1, reconnectTimeWait: 50, ...options });
  onCleanup(() => nc.close());
  return { nc, js: jetstream(nc), jsm: await jetstreamManager(nc, { checkAPI: false }) };
}

/** A real nats-server on loopback, removed after the test. */
export class NatsServer extends ServerFixture {
  constructor(port: number, config = '', jetstreamOn = true) {
    super(port, { config, jetstream: jetstreamOn });
    onCleanup(() => this.remove());
  }

  connect(options?: NodeConnectionOptions) {
    return connectTo(this.url, options);
  }
}

type Server = ServerFixture & Pick<NatsServer, 'connect'>;

export type Nats = { server: Server; url: string } & Awaited<ReturnType<typeof connectTo>>;

const withConnect = (server: ServerFixture): Server =>
  Object.assign(server, { connect: (options?: NodeConnectionOptions) => connectTo(server.url, options) });

/** Returns a server with no streams, for this test alone. */
export async function startNats(config = '', credentials: NodeConnectionOptions = {}): Promise<Nats> {
  const server = config ? await new NatsServer(await freePort(), config).start() : withConnect(await borrowServer());
  return { server, url: server.url, ...(await server.connect(credentials)) };
}

/** Starts three servers, removed after the test. The test's connection is to the first. */
export async function startCluster(config = ''): Promise<Nats & { servers: Server[] }> {
  const cluster = new NatsCluster({ config });
  onCleanup(() => cluster.remove());
  await cluster.start();
  const servers = cluster.servers.map(withConnect);
  const server = servers[0]!;
  return { server, servers, url: server.url, ...(await server.connect()) };
}
