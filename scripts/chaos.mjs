import { findServer } from './server/find.mjs';
import { bundlePrisma } from './support/prisma.mjs';
import { main, runNode } from './support/process.mjs';
import { setUp } from './support/set-up.mjs';

await main(async (args) => {
  await setUp();
  await bundlePrisma();
  return runNode(['chaos/main.mjs', ...args], { NATS_SERVER_BIN: await findServer() });
});
