// One of several workers. It answers each message from the benchmark with what it has done so far.
const { setTimeout: sleep } = require('node:timers/promises');
const { listen, moduleWith } = require('../support/nest.cjs');

const now = () => Number(process.hrtime.bigint()) / 1e6;

async function main({ url, handler, millis, silent }) {
  const done = { count: 0, firstAt: Infinity, lastAt: 0 };
  const AppModule = moduleWith(
    { connection: { servers: url }, ...(silent && { onError: () => {} }) },
    'bench.{key}',
    { durable: 'keyed', ...handler },
    async () => {
      if (done.firstAt === Infinity) done.firstAt = now();
      if (millis) await sleep(millis);
      done.count++;
      done.lastAt = now();
    },
  );
  const app = await listen(AppModule);
  process.on('message', (request) => {
    if (request === 'stop') return app.close().then(() => process.disconnect());
    if (request === 'reset') Object.assign(done, { count: 0, firstAt: Infinity });
    if (request === 'memory') global.gc();
    process.send({
      ...done,
      heap: process.memoryUsage().heapUsed,
      peak: process.resourceUsage().maxRSS * 1024,
    });
  });
  process.send('ready');
}

main(JSON.parse(process.argv[2]));
