// The publisher and the handler share a process, and so a clock. Publishes follow the schedule, even if acks are late.
const { setTimeout: sleep } = require('node:timers/promises');
const publishers = require('../support/publishers.cjs');

const WARM_UP = 3000;

async function main({ variant, count, body, ...options }) {
  const samples = [];
  let finish;
  const finished = new Promise((resolve) => (finish = resolve));
  const publisher = await publishers[variant](options, async ({ sentAt }) => {
    if (samples.push(performance.now() - sentAt) === WARM_UP + count) finish();
  });

  const order = JSON.parse(body);
  const publishes = [];
  const startedAt = performance.now();
  for (let sent = 0; sent < WARM_UP + count; sent++) {
    while (performance.now() - startedAt < sent) await sleep(1);
    publishes.push(publisher.publish({ ...order, sentAt: performance.now() }));
  }
  await Promise.all([finished, ...publishes]);

  const sorted = samples.slice(WARM_UP).sort((a, b) => a - b);
  const percentile = (share) => sorted[Math.ceil(count * share) - 1];
  process.send({ value: percentile(0.5), 'p99, ms': percentile(0.99) });
  await publisher.close();
}

main(JSON.parse(process.argv[2]));
