// Runs the sample's scenarios. With `dashboard`, runs its services under live traffic, and serves the dashboard.
import { withPostgres } from './postgres/temporary.mjs';
import { findServer } from './server/find.mjs';
import { withTemporaryServer } from './server/temporary.mjs';
import { fromRoot } from './support/paths.mjs';
import { main, runNode } from './support/process.mjs';
import { withScratch } from './support/scratch.mjs';
import { setUp } from './support/set-up.mjs';
import { NEST } from './support/tools.mjs';

await main(async ([mode, ...args]) => {
  await setUp();
  console.error('Building the sample');
  if ((await runNode([NEST, 'build'])) !== 0) throw new Error('The sample does not compile.');

  const entry = `build/sample/driver/${mode === 'dashboard' ? 'dashboard' : 'main'}.js`;
  const runSample = (NATS_URL) => withDatabase((env) => runNode([entry, ...args], { NATS_URL, ...env }));
  if (process.env.NATS_URL) return runSample(process.env.NATS_URL);
  return withTemporaryServer(await findServer(), (url) => {
    if (mode === 'dashboard') console.log(`A temporary nats-server is at ${url}`);
    return runSample(url);
  });
});

/** Calls `use` with the sample's database settings: PostgreSQL if there is one, or else a folder for PGlite's files. */
function withDatabase(use) {
  return withPostgres({}, ({ DATABASE_URL }) =>
    DATABASE_URL ? use({ DATABASE_URL }) : withScratch(fromRoot('.cache'), (PGLITE_DIR) => use({ PGLITE_DIR })),
  );
}
