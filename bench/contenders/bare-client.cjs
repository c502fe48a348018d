const { jetstreamManager } = require('@nats-io/jetstream');
const { Kvm } = require('@nats-io/kv');
const { connect } = require('@nats-io/transport-node');
const { consumeBare } = require('../support/bare.cjs');
const { allAcked, meter } = require('../support/meter.cjs');

/** A replicated stream refuses a conditional write for a moment after it has confirmed an earlier one to that key. */
const WRITE_IN_FLIGHT = 10164;
const persistently = (write) =>
  write().catch((error) => (error.code === WRITE_IN_FLIGHT ? persistently(write) : Promise.reject(error)));

/** A minimal idempotent consumer: it claims the id before the work, and marks it as done afterwards. */
async function idempotent(nc, handle, replicas) {
  const bucket = await new Kvm(nc).create('seen', { replicas });
  return async (order, message) => {
    const key = message.headers.get('Nats-Msg-Id');
    const revision = await bucket.create(key, 'running');
    await handle(order);
    await persistently(() => bucket.update(key, 'completed', revision));
  };
}

async function main({ url, count, idempotency, replicas, noAsyncTraces = true, ...tuning }) {
  const nc = await connect({ servers: url, noAsyncTraces });
  const jsm = await jetstreamManager(nc);
  const { tick, result } = meter(count, () => allAcked(jsm, 'BENCH'));
  const handle = async () => tick();
  const messages = await consumeBare(nc, idempotency ? await idempotent(nc, handle, replicas) : handle, tuning);
  process.send(await result);
  await messages.close();
  await nc.close();
}

main(JSON.parse(process.argv[2]));
