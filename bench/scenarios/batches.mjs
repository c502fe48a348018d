import { compare, runContender } from '../support/compare.mjs';
import { withSchema } from '../support/database.mjs';
import { freshStream } from '../support/streams.mjs';

const BATCH = { size: 100, wait: '50ms' };

export function batches({ url, nc, databaseUrl, rounds, scale }) {
  const count = Math.ceil(15_000 * scale);
  return withSchema(databaseUrl, async (schema) => {
    const run = (name, options) => async () => {
      await freshStream(nc, count, { withIds: true });
      const result = await runContender(name, { url, ...schema.database, count, consumer: 'batches', ...options });
      const [{ effects }] = (await schema.query('select count(*)::int as effects from effects')).rows;
      if (effects !== count) throw new Error(`${name} had ${effects} effects for ${count} messages`);
      await schema.query('truncate effects, njs_inbox, njs_outbox');
      return result;
    };
    await compare(`${count} messages, each with one new row, in batches of ${BATCH.size}`, 'messages/s', rounds, {
      'a transaction for each message': run('transport-inbox', { transactional: true }),
      'batch, an insert for each item': run('transport-batches', { batch: BATCH, inserts: 'each' }),
      'batch, one multi-row insert': run('transport-batches', { batch: BATCH, inserts: 'all' }),
    });
    await compare(
      'The same with an outgoing message for each, until the relay has published all',
      'messages/s',
      rounds,
      {
        'a transaction for each message': run('transport-batches', { inserts: 'each', publishes: true }),
        'batch, one multi-row insert': run('transport-batches', { batch: BATCH, inserts: 'all', publishes: true }),
      },
    );
  });
}
