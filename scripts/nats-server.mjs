// Prints the path of a nats-server, and downloads one first if necessary.
import { findServer } from './server/find.mjs';
import { CURRENT, OLDEST } from './server/versions.mjs';
import { main } from './support/process.mjs';

await main(async ([name = CURRENT.name]) => {
  const line = [CURRENT, OLDEST].find((candidate) => candidate.name === name);
  if (!line) throw new Error(`Usage: node scripts/nats-server.mjs [${CURRENT.name}|${OLDEST.name}]`);
  console.log(await findServer({ line }));
});
