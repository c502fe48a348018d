const { jetstreamManager } = require('@nats-io/jetstream');
const { insertOutboxRows } = require('./tables.cjs');
const { until } = require('./wait.cjs');

const POLL_INTERVAL = 10;

/**
 * Commits a backlog of `count` rows, after `stuck` rows of one key that no stream holds, and times a relay from that
 * commit until the last row is published and marked. `lastRow(tx)` writes that row, and `relay()` runs after the commit.
 */
exports.timeBacklog = async function timeBacklog(nc, pool, { schema, count, body, key, stuck }, { lastRow, relay }) {
  const jsm = await jetstreamManager(nc, { checkAPI: false });
  const stream = async () => (await jsm.streams.info('BENCH')).state;
  const tx = await pool.connect();
  await tx.query('begin');
  if (stuck) await insertOutboxRows(tx, schema, { count: stuck, body, subject: 'nowhere', key: "'stuck'" });
  await insertOutboxRows(tx, schema, { count: count - 1, body, key });
  await lastRow(tx);
  const [{ last }] = (await tx.query('select lastval() as last')).rows;
  await tx.query('commit');
  tx.release();

  const startedAt = performance.now();
  const wallClock = Date.now();
  const cpuAtStart = process.cpuUsage();
  await relay?.();
  await until(async () => (await stream()).messages >= count, POLL_INTERVAL);
  const marked = `select from ${schema}.njs_outbox where id = $1 and sent_at is not null`;
  await until(async () => (await pool.query(marked, [last])).rowCount > 0, POLL_INTERVAL);
  const millis = performance.now() - startedAt;
  const { user, system } = process.cpuUsage(cpuAtStart);
  return {
    value: (count * 1000) / millis,
    'CPU µs/message': (user + system) / count,
    'first after, ms': Date.parse((await stream()).first_ts) - wallClock,
  };
};
