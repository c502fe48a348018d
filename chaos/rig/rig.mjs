import { openHistory } from '../history.mjs';
import { Client } from './client.mjs';
import { createCluster } from './cluster.mjs';
import { createDatabase } from './database.mjs';
import { Observer } from './observer.mjs';

/** Lends running servers, and workers and a publisher that are not started yet. No process outlives it. */
export async function withRig(folder, settings, use) {
  const record = openHistory(folder, 'driver');
  const client = (name, role) => new Client(name, role, { folder, record, settings });
  const workers = Array.from({ length: settings.workers }, (_, index) => client(`worker${index}`, 'worker'));
  const publisher = client('publisher', 'publisher');
  const clients = [...workers, publisher];
  const servers = await createCluster(folder);
  const database = await createDatabase(folder);
  const observer = new Observer();
  try {
    await allOf([...servers, database].map((each) => each.start()));
    for (const each of clients) await each.connect(servers, database);
    await observer.open(servers, database);
    return await use({ servers, database, observer, workers, publisher, clients, record });
  } finally {
    await Promise.allSettled(clients.map((each) => each.remove()));
    await Promise.allSettled([observer.close()]);
    await Promise.allSettled([...servers.map((server) => server.stop()), database.remove()]);
  }
}

/** Unlike `Promise.all`, it leaves nothing under way that could start a process after the clean-up. */
export async function allOf(promises) {
  await Promise.allSettled(promises);
  return Promise.all(promises);
}
