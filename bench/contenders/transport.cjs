const { jetstreamManager } = require('@nats-io/jetstream');
const { allAcked, meter } = require('../support/meter.cjs');
const { listen, moduleWith, withEnhancers } = require('../support/nest.cjs');

async function main({ url, count, idempotency, enhancers, contract, propagateHeaders }) {
  const { tick, result } = meter(count, async () =>
    allAcked(await jetstreamManager(app.unwrap(), { checkAPI: false }), 'BENCH'),
  );
  const handle = async () => tick();
  const subject = contract ? require('../support/contracts.cjs')[contract] : 'bench.>';
  const AppModule = moduleWith({ connection: { servers: url }, propagateHeaders }, subject, { idempotency }, handle);
  const app = await listen(enhancers ? withEnhancers(AppModule) : AppModule);
  const figures = await result;
  globalThis.gc?.();
  process.send(globalThis.gc ? { ...figures, 'live heap MB': process.memoryUsage().heapUsed / 2 ** 20 } : figures);
  await app.close();
}

main(JSON.parse(process.argv[2]));
