import { findServer } from '../server/find.mjs';
import { ensureDependencies } from '../support/dependencies.mjs';
import { main, runNode } from '../support/process.mjs';
import { JEST } from '../support/tools.mjs';

await main(async (args) => {
  await ensureDependencies();
  await ensureDependencies('test/nest12');
  const NATS_SERVER_BIN = await findServer();
  return runNode([...JEST, '--config', 'test/nest12/jest.config.js', ...args], { NATS_SERVER_BIN });
});
