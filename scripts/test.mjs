import { existsSync } from 'node:fs';
import { HOW_TO_GET_POSTGRES, withPostgres } from './postgres/temporary.mjs';
import { findServer } from './server/find.mjs';
import { ensureDependencies } from './support/dependencies.mjs';
import { fromRoot } from './support/paths.mjs';
import { main, runNode } from './support/process.mjs';
import { setUp } from './support/set-up.mjs';
import { compile, JEST } from './support/tools.mjs';

// Tests that kill or signal a worker run it as a real process, outside Jest's compiler.
const WORKERS = 'test/workers/tsconfig.json';

await main(async (args) => {
  await setUp();
  // The migration tests start from one of the benchmarks' peers.
  await ensureDependencies('bench/peers');
  const NATS_SERVER_BIN = await findServer();
  if (existsSync(fromRoot(WORKERS))) await compile(WORKERS);
  return withPostgres({ fsync: 'off', max_connections: 200 }, async (postgres) => {
    const leftOut = whatIsLeftOut(postgres);
    if (leftOut && process.env.CI) throw new Error(`CI cannot leave out ${leftOut}. ${HOW_TO_GET_POSTGRES}`);
    // With them a run would take over five minutes on two cores.
    const LEAVE_OUT_SLOW = args.some((arg) => !arg.startsWith('-')) ? '' : 'true';
    const code = await runNode([...JEST, ...args], { NATS_SERVER_BIN, LEAVE_OUT_SLOW, ...postgres });
    if (LEAVE_OUT_SLOW)
      console.error('\nThe slow tests, most of which kill or freeze processes, run with `npm run test:slow`.');
    if (leftOut) console.error(`\nLeft out: ${leftOut}. ${HOW_TO_GET_POSTGRES}`);
    return code;
  });
});

function whatIsLeftOut({ DATABASE_URL, POSTGRES_BIN }) {
  if (!DATABASE_URL)
    return 'the SQL tests that PGlite cannot run: races, kills, restarts, and the pg and TypeORM adapters';
  return POSTGRES_BIN ? undefined : 'the tests that restart the database';
}
