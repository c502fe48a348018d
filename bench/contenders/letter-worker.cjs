const { listen, moduleWith } = require('../support/nest.cjs');

/** Starts a handler and stops it, which leaves its consumer and the service's streams on the server. */
async function main({ url, durable, isOrdered }) {
  const options = { durable, ...(isOrdered && { ordered: { key: 'key', partitions: 1 } }) };
  const app = await listen(moduleWith({ connection: { servers: url } }, 'bench.{key}', options, () => {}));
  await app.close();
  process.send({});
}

main(JSON.parse(process.argv[2]));
