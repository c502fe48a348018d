import { once } from 'node:events';
import { createServer } from 'node:net';

// Below the range that the system hands out, so that no client takes a port while its server is down.
const [FIRST, COUNT] = [30_000, 2700];
let next = (process.pid % 27) * 100;

export async function freePort() {
  for (let tries = 0; tries < COUNT; tries++) {
    const port = FIRST + (next++ % COUNT);
    const probe = createServer().listen(port, '127.0.0.1');
    const [listening] = await Promise.allSettled([once(probe, 'listening')]);
    if (listening.status === 'rejected') continue;
    await once(probe.close(), 'close');
    return port;
  }
  throw new Error(`No loopback port is free from ${FIRST} to ${FIRST + COUNT}.`);
}
