import { HOW_TO_GET_POSTGRES, withPostgres } from '../postgres/temporary.mjs';
import { findServer } from '../server/find.mjs';
import { main, runNode } from '../support/process.mjs';
import { setUp } from '../support/set-up.mjs';
import { compile, JEST } from '../support/tools.mjs';
import { ensureRelease } from './compatibility/build-release.mjs';

/** The current code is tested against each of these. Add a line for each release, with its full commit id. */
const RELEASES = [{ version: '0.1.0', commit: 'c4d3b3b51f4ea81cc35c52e1a166f6f84a28ade7' }];

await main(async (args) => {
  await setUp();
  const builds = [];
  for (const release of RELEASES) builds.push({ name: release.version, folder: await ensureRelease(release) });
  await compile('test/compatibility/worker/tsconfig.json');
  const NATS_SERVER_BIN = await findServer();

  return withPostgres({ fsync: 'off' }, (postgres) => {
    if (!postgres.DATABASE_URL) throw new Error(`The compatibility tests need a database. ${HOW_TO_GET_POSTGRES}`);
    const env = { NATS_SERVER_BIN, RELEASE_BUILDS: JSON.stringify(builds), ...postgres };
    return runNode([...JEST, '--config', 'test/compatibility/jest.config.js', ...args], env);
  });
});
