import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { findChromium, HOW_TO_GET_CHROMIUM } from '../fixtures/chromium.cjs';
import { HOW_TO_GET_POSTGRES, withPostgres } from './postgres/temporary.mjs';
import { findServer } from './server/find.mjs';
import { OLDEST } from './server/versions.mjs';
import { ensureDependencies } from './support/dependencies.mjs';
import { fromRoot } from './support/paths.mjs';
import { ensurePrisma } from './support/prisma.mjs';
import { main, runNode } from './support/process.mjs';
import { setUp } from './support/set-up.mjs';
import { JEST } from './support/tools.mjs';

await main(async (args) => {
  await setUp();
  // The migration tests start from one of the benchmarks' peers.
  await ensureDependencies('bench/peers');
  await ensurePrisma();
  const NATS_SERVER_BIN = await findServer();
  // The tests of mixed versions need it too, and should not each download it.
  await findServer({ line: OLDEST });
  await compileWorkers();
  const noBrowser = !findChromium() && `the dashboard's tests in a browser. ${HOW_TO_GET_CHROMIUM}`;
  if (noBrowser && process.env.CI) throw new Error(`CI cannot leave out ${noBrowser}`);
  return withPostgres({ fsync: 'off', max_connections: 200 }, async (postgres) => {
    const leftOut = whatIsLeftOut(postgres);
    if (leftOut && process.env.CI) throw new Error(`CI cannot leave out ${leftOut}. ${HOW_TO_GET_POSTGRES}`);
    // With them a run would take over five minutes on two cores.
    const LEAVE_OUT_SLOW = args.some((arg) => !arg.startsWith('-')) ? '' : 'true';
    // On one thread nats-server uses a fifth less CPU. The slow tests, which look for races, keep all of its threads.
    const oneServerThread = LEAVE_OUT_SLOW ? { GOMAXPROCS: '1' } : {};
    const code = await runNode([...JEST, ...args], {
      NATS_SERVER_BIN,
      LEAVE_OUT_SLOW,
      ...oneServerThread,
      ...postgres,
    });
    if (LEAVE_OUT_SLOW)
      console.error(
        '\nThe slow tests, which wait for timeouts or run long fault scenarios, run with `npm run test:slow`.',
      );
    if (leftOut) console.error(`\nLeft out: ${leftOut}. ${HOW_TO_GET_POSTGRES}`);
    if (noBrowser) console.error(`\nLeft out: ${noBrowser}`);
    return code;
  });
});

/** Tests that kill or signal a worker run it as a real process, outside Jest's compiler. */
async function compileWorkers() {
  // A fresh clone has swc only after setUp().
  const { transformFileSync } = await import('@swc/core');
  const options = JSON.parse(readFileSync(fromRoot('test/jest/swc.json'), 'utf8'));
  mkdirSync(fromRoot('build/workers'), { recursive: true });
  for (const file of readdirSync(fromRoot('test/workers'))) {
    const { code } = transformFileSync(fromRoot('test/workers', file), options);
    writeFileSync(fromRoot('build/workers', file.replace(/\.ts$/, '.js')), code);
  }
}

function whatIsLeftOut({ DATABASE_URL, POSTGRES_BIN }) {
  if (!DATABASE_URL)
    return 'the SQL tests that PGlite cannot run: races, kills, restarts, and the adapters on node-postgres';
  return POSTGRES_BIN ? undefined : 'the tests that restart the database';
}
