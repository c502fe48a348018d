import { compare, runContender } from '../support/compare.mjs';
import { freshStream } from '../support/streams.mjs';

export async function harness({ url, nc, rounds }) {
  await freshStream(nc, 0);
  const run = (variant) => () => runContender('start-up', { url, variant });
  await compare('Starting a testing module with one handler', 'ms', rounds, {
    'compile and createNestMicroservice': run('created'),
    'JetStreamTestHarness.create': run('harness'),
    'createNestMicroservice, listening on a server': run('listening'),
  });
}
