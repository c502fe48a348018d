import { compare, runContender } from '../support/compare.mjs';
import { AFTER_RETAINED, RETAINED_AT, vacuumAndCheckpoint, withSchema } from '../support/database.mjs';
import { freshStream } from '../support/streams.mjs';

const CONSUMER = 'inbox';

export function inbox(context) {
  const { databaseUrl } = context;
  return withSchema(databaseUrl, (empty) => withSchema(databaseUrl, (full) => compareInboxes(context, empty, full)));
}

async function compareInboxes({ url, nc, rounds, scale }, empty, full) {
  const [count, retained] = [4000, 1_000_000].map((number) => Math.ceil(number * scale));
  await full.query(
    `insert into njs_inbox (service, consumer, epoch, message_id, consumed_at)
     select 'bench', '${CONSUMER}', 0, gen_random_uuid(), ${RETAINED_AT} from generate_series(1, ${retained}) n`,
  );
  await vacuumAndCheckpoint(full.query, 'njs_inbox');

  const run = (name, schema, options) => async () => {
    // Random ids, like a publisher's, touch all of a large index. Sequence numbers would touch one end of it.
    await freshStream(nc, count, { withIds: true });
    const result = await runContender(name, { url, ...schema.database, count, consumer: CONSUMER, ...options });
    const [{ effects }] = (await schema.query('select count(*)::int as effects from effects')).rows;
    if (effects !== count) throw new Error(`${name} had ${effects} effects for ${count} messages`);
    await schema.query(`truncate effects, njs_staged ${schema === empty ? ', njs_inbox' : ''}`);
    await schema.query(`delete from njs_inbox where service = 'bench' and consumed_at > ${AFTER_RETAINED}`);
    return result;
  };
  await compare(`${count} messages, a handler of one insert, 5 transactions at once`, 'messages/s', rounds, {
    'pg and nats.js, the same statements': run('hand-written-inbox', empty),
    'transactional: true': run('transport-inbox', empty, { transactional: true }),
    [`transactional: true, ${retained} retained rows`]: run('transport-inbox', full, { transactional: true }),
    "transactional: 'staged'": run('transport-inbox', empty, { transactional: 'staged' }),
    'pg and nats.js, no lock timeout': run('hand-written-inbox', empty, { plain: true }),
  });
}
