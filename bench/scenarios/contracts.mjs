import { compare, runContender } from '../support/compare.mjs';
import { freshStream, order, removeContenderState } from '../support/streams.mjs';

const withEachSchema = (run) => ({
  'a plain subject': run({}),
  ...Object.fromEntries(['typeOnly', 'zod', 'class-validator'].map((contract) => [contract, run({ contract })])),
});

export async function contracts({ url, nc, rounds, scale }) {
  const count = Math.round(100_000 * scale);
  await freshStream(nc, count);
  const handling = (options) => async () => {
    await removeContenderState(nc);
    return runContender('transport', { url, count, ...options });
  };
  await compare(`Handling ${count} messages of 250 bytes`, 'messages/s', rounds, {
    ...withEachSchema(handling),
    'a plain subject, propagateHeaders': handling({ propagateHeaders: ['X-Correlation-Id'] }),
  });

  const publishing = (options) => async () => {
    await freshStream(nc, 0);
    return runContender('publish-many', { url, count, body: order(0), variant: 'ours', ...options });
  };
  await compare(`Publishing ${count} messages of 250 bytes`, 'messages/s', rounds, withEachSchema(publishing));
}
