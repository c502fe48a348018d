import { NatsServer } from '../../fixtures/nats-server.cjs';
import { freePort } from '../../fixtures/ports.cjs';

/** Calls `use` with the URL of a new JetStream server, and removes the server afterwards. */
export async function withTemporaryServer(binary, use) {
  const server = new NatsServer(await freePort(), { binary });
  try {
    await server.start();
    return await use(server.url);
  } finally {
    await server.remove();
  }
}
