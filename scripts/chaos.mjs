import { findServer } from './server/find.mjs';
import { main, runNode } from './support/process.mjs';
import { setUp } from './support/set-up.mjs';

await main(async (args) => {
  await setUp();
  return runNode(['chaos/main.mjs', ...args], { NATS_SERVER_BIN: await findServer() });
});
