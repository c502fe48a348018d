const { setTimeout: sleep } = require('node:timers/promises');
const { JetStreamHandler } = require('nest-jetstream');
const { meter } = require('../support/meter.cjs');
const { controllerWith, listen, moduleOf } = require('../support/nest.cjs');

/** Collects garbage, and returns the megabytes in use. Buffers are freed after a collection, so it runs two. */
function liveMegabytes() {
  globalThis.gc();
  globalThis.gc();
  const { heapUsed, external } = process.memoryUsage();
  return (heapUsed + external) / 2 ** 20;
}

async function main({ url, count, handlers, options }) {
  const { tick, result } = meter(count, () => {});
  let handled = 0;
  let live;
  async function handle(order) {
    if (++handled === Math.floor(count / 2)) live = liveMegabytes();
    await sleep(50);
    if (order.note.length > 0) tick();
  }
  const controllers = Array.from({ length: handlers }, (_, n) =>
    controllerWith(JetStreamHandler('bench.{key}', { ...options, durable: `handler${n}` }), (order) => handle(order)),
  );
  const app = await listen(moduleOf(controllers, { connection: { servers: url } }));
  const { value, 'peak resident MB': peak } = await result;
  process.send({ value, 'live MB, halfway': live, 'peak resident MB': peak });
  await app.close();
}

main(JSON.parse(process.argv[2]));
