// npm run bench [-- <scenario>...] [--rounds N] [--scale X]
import { cpus, totalmem } from 'node:os';
import { connect } from '@nats-io/transport-node';
import { cleanUpOnExit } from '../fixtures/cleanup.cjs';
import { HOW_TO_GET_POSTGRES, withPostgres } from '../scripts/postgres/temporary.mjs';
import { withTemporaryServer } from '../scripts/server/temporary.mjs';
import { batches } from './scenarios/batches.mjs';
import { gaps } from './scenarios/gaps.mjs';
import { groups } from './scenarios/groups.mjs';
import { harness } from './scenarios/harness.mjs';
import { inbox } from './scenarios/inbox.mjs';
import { letters, parked } from './scenarios/letters.mjs';
import { keys, ordering } from './scenarios/ordering.mjs';
import { commit, relay } from './scenarios/outbox.mjs';
import { contracts } from './scenarios/contracts.mjs';
import { latency, publishing } from './scenarios/publishing.mjs';
import { requests } from './scenarios/requests.mjs';
import { backlog, handlers, memory } from './scenarios/scale.mjs';
import { skew } from './scenarios/skew.mjs';
import { enhancers, idempotency, large, replicas, throughput } from './scenarios/throughput.mjs';
import { describePostgres } from './support/database.mjs';
import { readFlags } from './support/flags.mjs';

const sqlScenarios = { inbox, batches, relay, commit };
const coreScenarios = {
  throughput,
  replicas,
  enhancers,
  large,
  idempotency,
  publishing,
  contracts,
  latency,
  backlog,
  memory,
  handlers,
};
const scenarios = {
  ...coreScenarios,
  requests,
  harness,
  ordering,
  skew,
  keys,
  gaps,
  groups,
  letters,
  parked,
  ...sqlScenarios,
};

const { positionals, rounds, scale } = readFlags(Object.keys(scenarios));
cleanUpOnExit();

const chosen = positionals.length > 0 ? positionals : Object.keys(scenarios);
const needsSql = (name) => Object.hasOwn(sqlScenarios, name);

if (chosen.some(needsSql)) {
  // PostgreSQL keeps its default settings, so that every commit waits for the disk.
  await withPostgres({}, async ({ DATABASE_URL }) => {
    if (DATABASE_URL) return run(chosen, DATABASE_URL);
    console.error(`No PostgreSQL for ${chosen.filter(needsSql).join(', ')}. ${HOW_TO_GET_POSTGRES}`);
    if (positionals.length > 0) process.exitCode = 1;
    else await run(chosen.filter((name) => !needsSql(name)));
  });
} else await run(chosen);

function run(names, databaseUrl) {
  return withTemporaryServer(process.env.NATS_SERVER_BIN, async (url) => {
    const nc = await connect({ servers: url, noAsyncTraces: true });
    try {
      const machine = `${cpus().length} × ${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GB`;
      console.log(`nats-server ${nc.info.version}, Node ${process.version}, ${machine}`);
      if (databaseUrl) console.log(await describePostgres(databaseUrl));
      for (const name of names) await scenarios[name]({ url, nc, databaseUrl, rounds, scale });
    } finally {
      await nc.close();
    }
  });
}
