import { join } from 'node:path';
import { NatsCluster } from '../../fixtures/nats-cluster.cjs';
import { freePort } from '../../fixtures/ports.cjs';
import { findPostgres, PostgresServer } from '../../fixtures/postgres.cjs';
import { ADAPTERS } from '../handlers.cjs';
import { openHistory } from '../history.mjs';
import { waitForAll } from '../wait.mjs';
import { accountWith } from './account.mjs';
import { Client } from './client.mjs';
import { Observer } from './observer.mjs';

// Without fsync, a crash of the process still loses nothing. The timeout frees the locks of frozen workers, as the docs advise.
const POSTGRES_SETTINGS = { fsync: 'off', max_connections: 300, idle_in_transaction_session_timeout: '8s' };

/**
 * Calls `use` with running servers, and with workers and a publisher that are not started yet. Every process is stopped
 * afterwards. The logs and the streams stay in `folder`.
 */
export async function withEnvironment(folder, settings, use) {
  const record = openHistory(folder, 'driver');
  const createClient = (name, role, more) =>
    new Client(name, role, { folder, record, settings: { ...settings, ...more } });
  const workers = Array.from({ length: settings.workers }, (_, index) =>
    createClient(`worker${index}`, 'worker', { adapter: ADAPTERS[index % ADAPTERS.length] }),
  );
  const publisher = createClient('publisher', 'publisher');
  const clients = [...workers, publisher];
  const cluster = new NatsCluster({ folder, advertise: false, proxyRoutes: true, config: accountWith() });
  const database = await createDatabase(folder);
  const observer = new Observer();
  try {
    await waitForAll([database.start(), cluster.start()]);
    const { servers } = cluster;
    for (const client of clients) await client.startProxies(servers, database);
    await observer.open(servers, database);
    return await use({ cluster, servers, database, observer, workers, publisher, clients, folder, record });
  } finally {
    await Promise.allSettled(clients.map((client) => client.remove()));
    await Promise.allSettled([observer.close()]);
    await Promise.allSettled([cluster.kill(), database.remove()]);
    for (const { proxy } of cluster.routes) proxy.close();
  }
}

async function createDatabase(folder) {
  const bin = findPostgres();
  if (!bin) throw new Error("PostgreSQL was not found. Install it (Debian's `postgresql`), or set POSTGRES_BIN.");
  const logFile = join(folder, 'postgres.log');
  return new PostgresServer(await freePort(), { bin, settings: POSTGRES_SETTINGS, logFile });
}
