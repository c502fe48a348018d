import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import type { Dashboard } from '../dashboard.js';
import { sendPage, sendText } from '../responses.js';
import { admit } from './access.js';

const ADDRESS = '127.0.0.1';
const MAX_CONNECTIONS = 256;

export interface LocalServer {
  /** The page's address, with the token. */
  readonly url: string;
  readonly port: number;
  readonly token: string;
  close(): Promise<void>;
}

/** Serves the dashboard on loopback, to those who have a new random token. */
export async function serveLocally(dashboard: Dashboard, wantedPort: number): Promise<LocalServer> {
  const token = randomBytes(24).toString('hex');
  const server = createServer((request, response) => {
    if (admit(request, response, token)) route(dashboard, request, response);
  });
  server.maxConnections = MAX_CONNECTIONS;
  await once(server.listen(wantedPort, ADDRESS), 'listening');
  const { port } = server.address() as AddressInfo;
  const close = async (): Promise<void> => {
    server.close();
    await dashboard.close();
    server.closeAllConnections();
  };
  return { url: `http://${ADDRESS}:${port}/?token=${token}`, port, token, close };
}

function route(dashboard: Dashboard, request: IncomingMessage, response: ServerResponse): void {
  const [path = ''] = (request.url ?? '').split('?');
  const isRead = request.method === 'GET' || request.method === 'HEAD';
  const name = /^\/api\/([^/]+)$/.exec(path)?.[1];
  if (name && (isRead || request.method === 'POST')) dashboard.serve({ route: name, request, response });
  else if (path === '/' && isRead) sendPage(response);
  else sendText(response, 404, 'Not found.');
}
