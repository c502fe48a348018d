const { jetstream } = require('@nats-io/jetstream');
const { connect } = require('@nats-io/transport-node');
const { timeBacklog } = require('../support/backlog.cjs');
const { insertOutboxRows, openPool } = require('../support/tables.cjs');

async function main(config) {
  const { url, databaseUrl, schema, body } = config;
  const pool = await openPool(databaseUrl);
  const nc = await connect({ servers: url, noAsyncTraces: true });
  const js = jetstream(nc);

  // The relay reads in batches, as most such loops do.
  async function relay() {
    const { rows } = await pool.query(
      `select id, message_id, subject, data from ${schema}.njs_outbox
       where service = 'bench' and sent_at is null and retry_at is null order by id limit 500`,
    );
    for (const row of rows) {
      await js.publish(row.subject, row.data, { msgID: row.message_id });
      await pool.query(`update ${schema}.njs_outbox set sent_at = now() where id = $1`, [row.id]);
    }
    if (rows.length > 0) await relay();
  }

  const lastRow = (tx) => insertOutboxRows(tx, schema, { count: 1, body });
  process.send(await timeBacklog(nc, pool, config, { lastRow, relay }));
  await Promise.all([nc.close(), pool.end()]);
}

main(JSON.parse(process.argv[2]));
