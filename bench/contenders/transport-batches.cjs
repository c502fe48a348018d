const { jetstreamManager } = require('@nats-io/jetstream');
const { Tx } = require('nest-jetstream/sql');
const { allAcked, meter } = require('../support/meter.cjs');
const { moduleWith } = require('../support/nest.cjs');
const { listenWithSql } = require('../support/sql.cjs');
const { insertEffect, openPool } = require('../support/tables.cjs');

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

async function main({ url, databaseUrl, schema, count, consumer, batch, inserts }) {
  const pool = await openPool(databaseUrl);
  const { tick, result } = meter(count, async () =>
    allAcked(await jetstreamManager((await listening).unwrap(), { checkAPI: false }), 'BENCH'),
  );
  const handle = async (orders, tx) => {
    orders.forEach(tick);
    await INSERTS[inserts](tx, schema, orders);
  };
  const options = { durable: consumer, transactional: true, batch };
  const AppModule = moduleWith({ connection: { servers: url } }, 'bench.>', options, handle, Tx);
  const listening = listenWithSql(AppModule, pool, schema);
  const app = await listening;
  process.send(await result);
  await app.close();
  await pool.end();
}

main(JSON.parse(process.argv[2]));
