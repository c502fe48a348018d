// Runs the sample's scenarios. With `dashboard`, runs its services under live traffic, and serves the dashboard.
import { findServer } from './server/find.mjs';
import { withTemporaryServer } from './server/temporary.mjs';
import { main, runNode } from './support/process.mjs';
import { setUp } from './support/set-up.mjs';
import { NEST } from './support/tools.mjs';

await main(async ([mode, ...args]) => {
  await setUp();
  console.error('Building the sample');
  if ((await runNode([NEST, 'build'])) !== 0) throw new Error('The sample does not compile.');

  const entry = `build/sample/driver/${mode === 'dashboard' ? 'dashboard' : 'main'}.js`;
  const runSample = (NATS_URL) => runNode([entry, ...args], { NATS_URL });
  if (process.env.NATS_URL) return runSample(process.env.NATS_URL);
  return withTemporaryServer(await findServer(), (url) => {
    if (mode === 'dashboard') console.log(`A temporary nats-server is at ${url}`);
    return runSample(url);
  });
});
