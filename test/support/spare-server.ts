import { jetstreamManager } from '@nats-io/jetstream';
import { connect } from '@nats-io/transport-node';
import { NatsServer } from '../../fixtures/nats-server.cjs';
import { freePort } from '../../fixtures/ports.cjs';
import { onCleanup } from './cleanup';

/** An empty server that an earlier test of this file has left. */
let spare: NatsServer | undefined;

afterAll(() => spare?.remove());

/** Lends a server with the default configuration until the test ends. Emptying one costs less than starting one. */
export async function borrowServer() {
  const reused = spare;
  spare = undefined;
  const server = reused ?? new NatsServer(await freePort());
  onCleanup(async () => {
    try {
      if (spare || !server.isRunning) return;
      await deleteStreams(server);
      spare = server;
    } finally {
      if (spare !== server) await server.remove();
    }
  });
  return reused ?? server.start();
}

/** Consumers and key-value buckets go with their streams, and the server stores nothing else. */
async function deleteStreams({ url }: NatsServer) {
  const nc = await connect({ servers: url, reconnect: false });
  try {
    const { streams } = await jetstreamManager(nc, { checkAPI: false });
    const names = await streams.names().next();
    await Promise.all(names.map((name) => streams.delete(name)));
  } finally {
    await nc.close();
  }
}
