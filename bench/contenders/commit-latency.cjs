// The sender and the subscriber share a process, and so a clock.
const { setTimeout: sleep } = require('node:timers/promises');
const { JetStreamPublisher } = require('nest-jetstream');
const { Outbox } = require('nest-jetstream/sql');
const { moduleWith } = require('../support/nest.cjs');
const { listenWithSql } = require('../support/sql.cjs');
const { openPool } = require('../support/tables.cjs');

const WARM_UP = 200;
/** This pause lets the relay mark the last row as sent and become idle. */
const IDLE_MS = 10;

const variants = {
  async direct(app, _pool, order) {
    const sentAt = performance.now();
    await app.get(JetStreamPublisher).publish('bench.orders', order);
    return { sentAt };
  },
  async outbox(app, pool, order) {
    const tx = await pool.connect();
    await tx.query('begin');
    await app.get(Outbox).publish(tx, 'bench.orders', order);
    const sentAt = performance.now();
    await tx.query('commit');
    const returnedAt = performance.now();
    tx.release();
    return { sentAt, returnedAt };
  },
};

async function main({ url, databaseUrl, schema, count, body, variant }) {
  const pool = await openPool(databaseUrl);
  let delivered;
  const handle = async () => delivered(performance.now());
  const app = await listenWithSql(moduleWith({ connection: { servers: url } }, 'bench.>', {}, handle), pool, schema);
  const order = JSON.parse(body);

  const samples = [];
  for (let n = -WARM_UP; n < count; n++) {
    if (n >= 0) await sleep(IDLE_MS);
    const delivery = new Promise((resolve) => (delivered = resolve));
    const sample = { ...(await variants[variant](app, pool, order)), deliveredAt: await delivery };
    if (n >= 0) samples.push(sample);
  }

  const percentile = (share, from) =>
    samples.map((sample) => sample.deliveredAt - sample[from]).sort((a, b) => a - b)[Math.ceil(count * share) - 1];
  process.send({
    value: percentile(0.5, 'sentAt'),
    'p99, ms': percentile(0.99, 'sentAt'),
    ...(variant === 'outbox' && {
      'p50 from its return': percentile(0.5, 'returnedAt'),
      'p99 from its return': percentile(0.99, 'returnedAt'),
    }),
  });
  await app.close();
  await pool.end();
}

main(JSON.parse(process.argv[2]));
