const { Pool } = require('pg');

/** Returns pg's default pool of ten, all connected, so that no contender's time includes connecting. */
exports.openPool = async function openPool(databaseUrl) {
  const pool = new Pool({ connectionString: databaseUrl, idleTimeoutMillis: 0 });
  for (const client of await Promise.all(Array.from({ length: 10 }, () => pool.connect()))) client.release();
  return pool;
};

/** This insert is the only work of an inbox contender's handler. */
exports.insertEffect = (tx, schema, order) =>
  tx.query(`insert into ${schema}.effects (order_id, total) values ($1, $2)`, [order.id, order.total]);

/** Writes unsent rows as `outbox.publish` would, but in one statement. `key` is SQL, in which `n` is the row's number. */
exports.insertOutboxRows = (client, schema, { count, body, subject = 'bench.orders', key = 'null', sentAt = 'null' }) =>
  client.query(
    `insert into ${schema}.njs_outbox (service, message_id, key, subject, headers, data, created_at, sent_at)
     select 'bench', id, ${key}, $1, '[["Nats-Msg-Id",["' || id || '"]]]', $2, now(), ${sentAt}
     from (select n, gen_random_uuid()::text as id from generate_series(1, ${count}) n) numbered`,
    [subject, Buffer.from(body)],
  );
