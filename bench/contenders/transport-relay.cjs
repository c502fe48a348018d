const { JetStreamModule } = require('nest-jetstream');
const { Outbox } = require('nest-jetstream/sql');
const { timeBacklog } = require('../support/backlog.cjs');
const { listenWithSql } = require('../support/sql.cjs');
const { openPool } = require('../support/tables.cjs');

async function main(config) {
  const { url, databaseUrl, schema, body, stuck } = config;
  const pool = await openPool(databaseUrl);
  const AppModule = JetStreamModule.forRoot({ service: 'bench', connection: { servers: url } });
  // The stuck row's errors are expected.
  const app = await listenWithSql(AppModule, pool, schema, stuck ? false : ['error']);
  // The last row's notification wakes the relay.
  const lastRow = (tx) => app.get(Outbox).publish(tx, 'bench.orders', Buffer.from(body));
  process.send(await timeBacklog(app.unwrap(), pool, config, { lastRow }));
  await app.close();
  await pool.end();
}

main(JSON.parse(process.argv[2]));
