const { setTimeout: sleep } = require('node:timers/promises');
const { JetStreamHandler } = require('nest-jetstream');
const { controllerWith, listen, moduleOf } = require('../support/nest.cjs');

/** V8's compiler and garbage collector stay busy for a while after start-up. */
const WARM_UP_MS = 2000;

async function main({ url, handlers, idle }) {
  const controller = (_, n) => controllerWith(JetStreamHandler(`bench.kind${n}`), async () => {});
  const AppModule = moduleOf(Array.from({ length: handlers }, controller), { connection: { servers: url } });
  const startedAt = performance.now();
  const app = await listen(AppModule);
  const startUp = performance.now() - startedAt;

  global.gc();
  await sleep(WARM_UP_MS);
  const messages = () => app.unwrap().stats().inMsgs + app.unwrap().stats().outMsgs;
  const [cpuAtStart, messagesAtStart] = [process.cpuUsage(), messages()];
  await sleep(idle);
  const { user, system } = process.cpuUsage(cpuAtStart);
  global.gc();
  process.send({
    value: startUp,
    'idle CPU, ms/s': (user + system) / idle,
    'idle messages/s': ((messages() - messagesAtStart) * 1000) / idle,
    'heap MB': process.memoryUsage().heapUsed / 2 ** 20,
  });
  await app.close();
}

main(JSON.parse(process.argv[2]));
