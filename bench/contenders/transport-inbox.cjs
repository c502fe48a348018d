const { jetstreamManager } = require('@nats-io/jetstream');
const { Tx } = require('nest-jetstream/sql');
const { allAcked, meter } = require('../support/meter.cjs');
const { moduleWith } = require('../support/nest.cjs');
const { listenWithSql } = require('../support/sql.cjs');
const { insertEffect, openPool } = require('../support/tables.cjs');
const { until } = require('../support/wait.cjs');

const POLL_INTERVAL = 10;

async function main({ url, databaseUrl, schema, count, consumer, transactional }) {
  const pool = await openPool(databaseUrl);
  const { tick, result } = meter(count, async () => {
    await allAcked(await jetstreamManager((await listening).unwrap(), { checkAPI: false }), 'BENCH');
    // A staged message is acked before it is handled.
    if (transactional !== 'staged') return;
    await until(
      async () => (await pool.query(`select from ${schema}.njs_staged limit 1`)).rowCount === 0,
      POLL_INTERVAL,
    );
  });
  const handle = async (order, tx) => {
    tick();
    await insertEffect(tx, schema, order);
  };
  const options = { durable: consumer, transactional };
  const AppModule = moduleWith({ connection: { servers: url } }, 'bench.>', options, handle, Tx);
  const listening = listenWithSql(AppModule, pool, schema);
  const app = await listening;
  process.send(await result);
  await app.close();
  await pool.end();
}

main(JSON.parse(process.argv[2]));
