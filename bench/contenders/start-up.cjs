const { Test } = require('@nestjs/testing');
const { jetStreamTransport } = require('nest-jetstream');
const { JetStreamTestHarness } = require('nest-jetstream/testing');
const { moduleWith } = require('../support/nest.cjs');

const STARTS = 40;

const variants = {
  harness: (builder) => JetStreamTestHarness.create(builder),
  // Never started, so it has no connection to wait for.
  created: async (builder) => (await builder.compile()).createNestMicroservice(jetStreamTransport()),
  listening: async (builder) => {
    const app = await variants.created(builder);
    await app.listen();
    return app;
  },
};

async function main({ url, variant }) {
  const options = { connection: { servers: url }, streams: [{ name: 'BENCH', subjects: ['bench.>'] }] };
  const AppModule = moduleWith(options, 'bench.{key}', { idempotency: true }, async () => {});
  const times = [];
  for (let n = 0; n < STARTS; n++) {
    const start = performance.now();
    const app = await variants[variant](Test.createTestingModule({ imports: [AppModule] }));
    times.push(performance.now() - start);
    await app.close();
  }
  process.send({ value: times.toSorted((a, b) => a - b)[STARTS >> 1], 'first start, ms': times[0] });
}

main(JSON.parse(process.argv[2]));
