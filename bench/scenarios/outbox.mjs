import { compare, runContender } from '../support/compare.mjs';
import { RETAINED_AT, vacuumAndCheckpoint, withSchema } from '../support/database.mjs';
import { freshStream, order } from '../support/streams.mjs';
import { insertOutboxRows } from '../support/tables.cjs';

const body = order(0);

export function relay(context) {
  const { databaseUrl } = context;
  return withSchema(databaseUrl, (empty) => withSchema(databaseUrl, (full) => compareRelays(context, empty, full)));
}

async function compareRelays({ url, nc, rounds, scale }, empty, full) {
  const [few, count, stuck, retained] = [1000, 20_000, 100_000, 1_000_000].map((number) => Math.ceil(number * scale));
  await insertOutboxRows(full, full.database.schema, { count: retained, body, sentAt: RETAINED_AT });
  await vacuumAndCheckpoint(full.query, 'njs_outbox');

  const run = (name, schema, options) => async () => {
    await freshStream(nc, 0);
    const result = await runContender(name, { url, ...schema.database, count, body, ...options });
    await schema.query(schema === empty ? 'truncate njs_outbox' : `delete from njs_outbox where id > ${retained}`);
    await schema.query('vacuum njs_outbox');
    return result;
  };
  await compare(`A backlog of ${count} outbox rows of 250 bytes`, 'messages/s', rounds, {
    [`publish and mark one at a time, ${few} rows`]: run('hand-written-relay', empty, { count: few }),
    relay: run('transport-relay', empty),
    [`relay, ${retained} retained rows`]: run('transport-relay', full),
    'relay, 1,000 keys': run('transport-relay', empty, { key: "'k' || n % 1000" }),
    [`relay, behind ${stuck} rows of a stuck key`]: run('transport-relay', empty, { stuck }),
  });
}

export function commit({ url, nc, rounds, scale, databaseUrl }) {
  const count = Math.ceil(200 * scale);
  return withSchema(databaseUrl, ({ database }) => {
    const run = (variant) => async () => {
      await freshStream(nc, 0);
      return runContender('commit-latency', { url, ...database, count, body, variant });
    };
    return compare(`Until a handler has the message, idle, ${count} messages`, 'p50, ms', rounds, {
      'from JetStreamPublisher.publish': run('direct'),
      'from sending COMMIT, with outbox.publish': run('outbox'),
    });
  });
}
