import { compare, runContender } from '../support/compare.mjs';
import { freshStream } from '../support/streams.mjs';
import { drainBacklog } from './ordering.mjs';

const SMALL_TENANTS = 64;
const TEN_A_SECOND = { max: 10, per: '1s' };

export async function groups(context) {
  const { url, nc, rounds, scale } = context;
  const count = Math.round(100_000 * scale);
  const behind = (large, handler, millis) => async () => {
    await freshStream(nc, large + SMALL_TENANTS, { subjectOf: (n) => (n < large ? 'bench.large' : `bench.t${n}`) });
    const tenants = { from: large, count: SMALL_TENANTS };
    return runContender('small-tenants', { url, handler, millis, tenants, patience: 30_000 });
  };
  const limited = { key: 'key', rateLimit: TEN_A_SECOND };
  await compare(`The wait of ${SMALL_TENANTS} small tenants behind one tenant's backlog`, 'median, seconds', rounds, {
    [`${count} at ten a second, no groups`]: behind(count, { rateLimit: TEN_A_SECOND }),
    [`${count / 4} at ten a second`]: behind(count / 4, { group: limited }),
    [`${count} at ten a second`]: behind(count, { group: limited }),
    [`${count} at ten a second, copy: false`]: behind(count, { group: { ...limited, copy: false } }),
    [`${count} of 100 ms each, no limit`]: behind(count, { group: { key: 'key' } }, 100),
  });

  const group = { key: 'key', maxBytes: 2 ** 28 };
  for (const keys of [1, 1000]) {
    const drain = (handler) => () => drainBacklog(context, 1, count, handler, 0, (n) => `bench.k${n % keys}`);
    await compare(`${count} messages on ${keys} key(s), an empty handler, 1 worker`, 'messages/s', rounds, {
      'no groups': drain({}),
      'groups with no limit': drain({ group }),
    });
  }
}
