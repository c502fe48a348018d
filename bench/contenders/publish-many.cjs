const publishers = require('../support/publishers.cjs');

const BATCH = 10_000;

async function main({ variant, count, body, ...options }) {
  const publisher = await publishers[variant](options);
  const order = JSON.parse(body);
  const [startedAt, cpuAtStart] = [performance.now(), process.cpuUsage()];
  for (let sent = 0; sent < count; sent += BATCH) {
    const length = Math.min(BATCH, count - sent);
    await publisher.publishMany(Array.from({ length }, (_, n) => ({ ...order, id: sent + n })));
  }
  const { user, system } = process.cpuUsage(cpuAtStart);
  process.send({ value: (count * 1000) / (performance.now() - startedAt), 'CPU µs/message': (user + system) / count });
  await publisher.close();
}

main(JSON.parse(process.argv[2]));
