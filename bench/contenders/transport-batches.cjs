const { jetstreamManager } = require('@nats-io/jetstream');
const { Outbox, Tx } = require('nest-jetstream/sql');
const { allAcked, meter } = require('../support/meter.cjs');
const { moduleWith } = require('../support/nest.cjs');
const { listenWithSql } = require('../support/sql.cjs');
const { insertEffect, openPool } = require('../support/tables.cjs');
const { until } = require('../support/wait.cjs');

const POLL_INTERVAL = 10;

const INSERTS = {
  async each(tx, schema, orders) {
    for (const order of orders) await insertEffect(tx, schema, order);
  },
  all: (tx, schema, orders) =>
    tx.query(`insert into ${schema}.effects (order_id, total) select * from unnest($1::int[], $2::int[])`, [
      orders.map(({ id }) => id),
      orders.map(({ total }) => total),
    ]),
};

async function main({ url, databaseUrl, schema, count, consumer, batch, inserts, publishes }) {
  const pool = await openPool(databaseUrl);
  const { tick, result } = meter(count, async () => {
    const jsm = await jetstreamManager((await listening).unwrap(), { checkAPI: false });
    await allAcked(jsm, 'BENCH');
    if (publishes) await until(async () => (await jsm.streams.info('OUT')).state.messages === count, POLL_INTERVAL);
  });
  let outbox;
  const handle = async (payload, tx) => {
    const orders = batch ? payload : [payload];
    orders.forEach(tick);
    await INSERTS[inserts](tx, schema, orders);
    if (!publishes) return;
    outbox ??= (await listening).get(Outbox);
    await Promise.all(orders.map(({ id }) => outbox.publish(tx, 'out.done', { id }, { key: id })));
  };
  const options = { durable: consumer, transactional: true, batch };
  const streams = publishes ? [{ name: 'OUT', subjects: ['out.>'] }] : [];
  const AppModule = moduleWith({ connection: { servers: url }, streams }, 'bench.>', options, handle, Tx);
  const listening = listenWithSql(AppModule, pool, schema);
  const app = await listening;
  process.send(await result);
  await app.close();
  await pool.end();
}

main(JSON.parse(process.argv[2]));
