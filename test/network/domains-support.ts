import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { freePort, type Nats, NatsServer, startNats } from '../support/nats-server';
import { startTcpProxy } from '../support/proxy';
import { until } from '../support/wait';

export const V2_ACKS = 'feature_flags { js_ack_fc_v2: true }';
export const ORDERS = { name: 'ORDERS', subjects: ['orders.>'] };
export const APP_USER = { user: 'app', pass: 'change-me' };

/** Returns the configuration of a server with an unrestricted default user, and `app`, who may publish only those. */
export function allowing(publish: string[]): string {
  const app = { user: APP_USER.user, password: APP_USER.pass, permissions: { publish } };
  return `authorization { users: [{ user: open, password: open }, ${JSON.stringify(app)}] }\nno_auth_user: open`;
}

/** Starts a hub in the domain `hub`, and a leaf node whose link can be cut. With `edge`, the leaf has that domain. */
export async function startLeaf({ edge = false, hubConfig = '', leafConfig = '' } = {}) {
  const port = await freePort();
  const hub = await startNats(
    `server_name: hub\njetstream { domain: hub }\nleafnodes { listen: "127.0.0.1:${port}", no_advertise: true }\n${hubConfig}`,
  );
  const link = await startTcpProxy({ port });
  const remote = `leafnodes { reconnect: 1, remotes: [{ url: "nats://127.0.0.1:${link.port}" }] }`;
  const config = `server_name: edge\n${edge ? 'jetstream { domain: edge }' : ''}\n${remote}\n${leafConfig}`;
  const server = await new NatsServer(await freePort(), config, edge).start();
  const leaf: Nats = { server, url: server.url, ...(await server.connect()) };
  await until(() => leaf.nc.request('$JS.hub.API.INFO', '', { timeout: 500 }).catch(() => false));
  return { hub, leaf, link };
}

/** Starts a server with the two accounts of the manual. The test's own connection is to the one with the streams. */
export function startAccounts(config = ''): Promise<Nats> {
  const manual = readFileSync(join(__dirname, '../../docs/domains.md'), 'utf8');
  const accounts = /```text\n(accounts [^`]+)```/.exec(manual)![1]!;
  return startNats(`${accounts}\n${config}`, { user: 'shared', pass: 'change-me' });
}
