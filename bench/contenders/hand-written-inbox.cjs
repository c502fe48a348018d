const { jetstream, jetstreamManager } = require('@nats-io/jetstream');
const { connect } = require('@nats-io/transport-node');
const { allAcked, meter } = require('../support/meter.cjs');
const { insertEffect, openPool } = require('../support/tables.cjs');

const TRANSACTIONS = 5;

/** This is the same statement as the library's inbox uses. */
const inboxInsert = (schema) =>
  `with bounded as materialized (
     select current_setting('lock_timeout') as before, set_config('lock_timeout', '1000', true)
   )
   insert into ${schema}.njs_inbox (service, consumer, epoch, message_id, consumed_at, partition, fencing_token)
   select $1::text, $2::text, 0, $3::text, now(), nullif($4::text, '')::int, nullif($5::text, '')::bigint
   from bounded on conflict do nothing
   returning set_config('lock_timeout', (select before from bounded), true)`;

/** A minimal statement for deduplication. It waits for a frozen worker's transaction with no timeout. */
const plainInsert = (schema) =>
  `insert into ${schema}.njs_inbox (service, consumer, epoch, message_id, consumed_at)
   values ($1, $2, 0, $3, now()) on conflict do nothing`;

async function main({ url, databaseUrl, schema, count, consumer: durable, plain }) {
  const pool = await openPool(databaseUrl);
  const nc = await connect({ servers: url, noAsyncTraces: true });
  const jsm = await jetstreamManager(nc);
  await jsm.consumers.add('BENCH', { durable_name: durable, ack_policy: 'explicit', max_ack_pending: 20_000 });
  const { tick, result } = meter(count, () => allAcked(jsm, 'BENCH'));
  const [statement, rest] = plain ? [plainInsert(schema), []] : [inboxInsert(schema), ['', '']];

  async function handle(message) {
    const client = await pool.connect();
    await client.query('begin');
    const { rowCount } = await client.query(statement, ['bench', durable, message.headers.get('Nats-Msg-Id'), ...rest]);
    if (rowCount > 0) {
      tick();
      await insertEffect(client, schema, message.json());
    }
    await client.query('commit');
    client.release();
    message.ack();
  }

  const consumer = await jetstream(nc).consumers.get('BENCH', durable);
  const messages = await consumer.consume({ max_messages: 500 });
  const shared = messages[Symbol.asyncIterator]();
  const loops = Array.from({ length: TRANSACTIONS }, async () => {
    for (let next = await shared.next(); !next.done; next = await shared.next()) await handle(next.value);
  });
  process.send(await result);
  await messages.close();
  await Promise.all(loops);
  await Promise.all([nc.close(), pool.end()]);
}

main(JSON.parse(process.argv[2]));
