import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { jetstream, jetstreamManager } from '@nats-io/jetstream';
import { connect } from '@nats-io/transport-node';
import { NatsServer } from '../../fixtures/nats-server.cjs';
import { onCleanup } from '../support/cleanup';
import { freePort } from '../support/nats-server';
import { until } from '../support/wait';

/** Lets JetStream's subjects cross the link, if both of its ends have this line. */
const SHARED_API = 'default_js_domain { "$G": "" }';

let oldest: string | undefined;

/** Returns the path of the oldest supported nats-server. */
export function oldestServer() {
  const script = join(__dirname, '../../scripts/nats-server.mjs');
  const env = { ...process.env, NATS_SERVER_BIN: undefined };
  return (oldest ??= execFileSync(process.execPath, [script, '2.10'], { encoding: 'utf8', env }).trim());
}

interface Options {
  /** The binaries. The default is the server under test. */
  hub?: string;
  leaf?: string;
  /** The subjects that the leaf's user `limited` may not publish to. */
  denied?: string[];
  hubConfig?: string;
  /** The hub's domain. With one, the leaf runs a JetStream of its own. */
  domain?: string;
}

async function start(options: ConstructorParameters<typeof NatsServer>[1]) {
  const server = new NatsServer(await freePort(), options);
  onCleanup(() => server.remove());
  await server.start();
  const nc = await connect({ servers: server.url });
  onCleanup(() => nc.close());
  return { url: server.url, nc, js: jetstream(nc), jsm: await jetstreamManager(nc, { checkAPI: false }) };
}

export const limited = { connection: { user: 'limited', pass: 'limited' } };

/** Starts a hub, and a leaf node whose clients can use the hub's JetStream. */
export async function startLeafOfHub({ denied = ['nothing'], hubConfig = '', domain, ...binaries }: Options = {}) {
  const [port, monitorPort] = [await freePort(), await freePort()];
  const users = [
    { user: 'anyone', password: 'anyone' },
    { user: 'limited', password: 'limited', permissions: { publish: { deny: denied } } },
  ];
  const access = `authorization { users: ${JSON.stringify(users)} }\nno_auth_user: anyone`;
  const api = (name?: string) => (domain ? `jetstream { domain: ${name} }` : SHARED_API);
  const hub = await start({
    binary: binaries.hub,
    config: `server_name: hub\nleafnodes { listen: "127.0.0.1:${port}" }\n${api(domain)}\n${hubConfig}`,
  });
  const leaf = await start({
    binary: binaries.leaf,
    jetstream: domain !== undefined,
    config: [
      `server_name: edge\nhttp: "127.0.0.1:${monitorPort}"\n${api('edge')}\n${access}`,
      // The leaf does not reconnect during a test, so a link that was closed stays closed.
      `leafnodes { reconnect: 600, remotes: [{ url: "nats://127.0.0.1:${port}" }] }`,
    ].join('\n'),
  });
  await until(() => leaf.nc.request(domain ? `$JS.${domain}.API.INFO` : '$JS.API.INFO').catch(() => false));
  const isLinked = async () => {
    const response = await fetch(`http://127.0.0.1:${monitorPort}/leafz`, { signal: AbortSignal.timeout(5000) });
    return ((await response.json()) as { leafnodes: number }).leafnodes === 1;
  };
  return { hub, leaf, isLinked };
}
