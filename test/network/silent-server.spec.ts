import { once } from 'node:events';
import { createServer, type Socket } from 'node:net';
import { startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { freePort, startNats } from '../support/nats-server';
import { until } from '../support/wait';

/** Accepts connections, and never answers. */
async function startSilent(port: number) {
  const silent = { url: `nats://127.0.0.1:${port}`, accepted: 0, open: new Set<Socket>() };
  const server = createServer((socket) => {
    silent.accepted++;
    silent.open.add(socket);
    socket.on('close', () => silent.open.delete(socket));
    socket.on('error', () => {}).resume();
  });
  onCleanup(() => {
    for (const socket of silent.open) socket.destroy();
    server.close();
  });
  await once(server.listen(port, '127.0.0.1'), 'listening');
  return silent;
}

describe('a server that accepts connections and never answers', () => {
  const connection = { timeout: 200, reconnectTimeWait: 20 };

  it('is left with no socket by a start in the background', async () => {
    const silent = await startSilent(await freePort());
    const { app } = await startApp(silent, { connect: 'background', connection });
    await until(() => silent.accepted >= 3);

    await app.close();

    await until(() => silent.open.size === 0, 3000);
  });

  it('is left with no socket by an application that closes while it reconnects', async () => {
    const nats = await startNats('server_name: gone');
    const { app } = await startApp(nats, { connection, shutdownTimeout: 1 });
    await nats.nc.close();
    await nats.server.stop();
    const silent = await startSilent(nats.server.port);
    await until(() => silent.accepted >= 2);

    await app.close();

    await until(() => silent.open.size === 0, 3000);
  });
});
