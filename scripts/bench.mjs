import { findServer } from './server/find.mjs';
import { ensureDependencies } from './support/dependencies.mjs';
import { main, runNode } from './support/process.mjs';
import { setUp } from './support/set-up.mjs';

await main(async (args) => {
  await setUp();
  await ensureDependencies('bench/peers');
  return runNode(['bench/run.mjs', ...args], { NATS_SERVER_BIN: await findServer() });
});
