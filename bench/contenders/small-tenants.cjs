// A worker that starts on a backlog, and reports how long each small tenant's one message waited.
const { setTimeout: sleep } = require('node:timers/promises');
const { listen, moduleWith } = require('../support/nest.cjs');

async function main({ url, handler, millis, tenants, patience }) {
  const waits = [];
  let startedAt;
  const AppModule = moduleWith({ connection: { servers: url } }, 'bench.{key}', handler, async ({ id }) => {
    startedAt ??= performance.now();
    if (id >= tenants.from) waits.push((performance.now() - startedAt) / 1000);
    if (millis) await sleep(millis);
  });
  const app = await listen(AppModule);
  const giveUpAt = performance.now() + patience;
  while (waits.length < tenants.count && performance.now() < giveUpAt) await sleep(50);
  // A tenant that was not served counts with the whole time.
  const waitAt = (index) => waits[index] ?? patience / 1000;
  process.send({
    value: waitAt(tenants.count >> 1),
    'longest, seconds': waitAt(tenants.count - 1),
    'peak resident MB': process.resourceUsage().maxRSS / 1024,
  });
  await app.close();
  process.disconnect();
}

main(JSON.parse(process.argv[2]));
