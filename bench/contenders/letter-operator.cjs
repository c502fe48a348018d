const { jetstream } = require('@nats-io/jetstream');
const { connect } = require('@nats-io/transport-node');
const { JetStreamAdmin } = require('nest-jetstream');
const { listen, moduleOf } = require('../support/nest.cjs');

const consumer = 'work';

/** Each operation returns the number of dead letters that it covered. */
const operations = {
  async list(admin, { limit }) {
    let [listed, page] = [0, []];
    do {
      page = await admin.listDeadLetters({ consumer, limit, after: page.at(-1)?.id });
      listed += page.length;
    } while (page.length > 0);
    return listed;
  },
  // Nothing matches, so the filter reads every dead letter.
  filter: async (admin, { count }) => count - (await admin.listDeadLetters({ consumer, subject: 'bench.none' })).length,
  count: async (admin) => (await admin.discard({ consumer, all: true, dryRun: true })).discarded,
  group: async (admin) => (await admin.groupDeadLetters()).groups.reduce((sum, { count }) => sum + count, 0),
  regroup: (admin) => operations.group(admin),
  redrive: async (admin) => (await admin.redrive({ consumer })).redriven,
  discard: async (admin) => (await admin.discard({ consumer, all: true })).discarded,
};

/** Reads the stream with an ordered consumer of nats.js, and parses nothing. */
async function bare({ url, stream, count, limit = 1000 }) {
  const nc = await connect({ servers: url, noAsyncTraces: true });
  const run = async () => {
    const reader = await jetstream(nc).consumers.get(stream);
    let read = 0;
    for await (const message of await reader.consume({ max_messages: limit })) {
      if (message.data.length > 0 && ++read === count) break;
    }
    return read;
  };
  return { run, close: () => nc.close() };
}

async function ours(config) {
  const app = await listen(moduleOf([], { connection: { servers: config.url } }));
  // `regroup` measures the second call, which finds the dead letters in the admin's index.
  if (config.operation === 'regroup') await operations.group(app.get(JetStreamAdmin));
  return { run: () => operations[config.operation](app.get(JetStreamAdmin), config), close: () => app.close() };
}

async function main(config) {
  const { operation, count } = config;
  const { run, close } = await (operation === 'bare' ? bare : ours)(config);
  const [startedAt, cpuAtStart] = [performance.now(), process.cpuUsage()];
  const covered = await run();
  const { user, system } = process.cpuUsage(cpuAtStart);
  if (covered !== count) throw new Error(`${operation} covered ${covered} of ${count} dead letters`);
  process.send({
    value: (count * 1000) / (performance.now() - startedAt),
    'CPU µs/letter': (user + system) / count,
    'peak resident MB': process.resourceUsage().maxRSS / 1024,
  });
  await close();
}

main(JSON.parse(process.argv[2]));
