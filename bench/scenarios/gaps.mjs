import { jetstream, jetstreamManager } from '@nats-io/jetstream';
import { headers } from '@nats-io/transport-node';
import { compare } from '../support/compare.mjs';
import { freshStream, order } from '../support/streams.mjs';
import { until } from '../support/wait.cjs';
import { rateOf, withWorkers } from '../support/workers.mjs';

const BACKLOG = 'njs1-backlog-bench';

/** Publishes `count` messages. `placeOf` returns the key and the version of each. */
async function publishVersions(nc, count, placeOf) {
  for (let n = 0; n < count; n++) {
    const [key, version] = placeOf(n);
    const options = { headers: headers() };
    options.headers.set('Njs-Version', String(version));
    const message = [`bench.${key}`, order(n), options];
    if (n % 1000 === 999 || n === count - 1) await jetstream(nc).publish(...message);
    else nc.publish(...message);
  }
}

/** A key's messages run one at a time, so the peer reads one message at a time. */
async function readOneByOne({ nc }, count) {
  await freshStream(nc, count);
  const jsm = await jetstreamManager(nc);
  const startedAt = performance.now();
  for (let seq = 1; seq <= count; seq++) (await jsm.streams.getMessage('BENCH', { seq })).json();
  return { value: (count * 1000) / (performance.now() - startedAt) };
}

/** One key has every version but the first in its backlog. The time starts when that version arrives. */
async function fillGap({ url, nc }, count) {
  await freshStream(nc, 0);
  const jsm = await jetstreamManager(nc);
  await publishVersions(nc, count - 1, (n) => ['a', n + 2]);
  const handler = { ordered: { key: 'key', partitions: 1, versioned: { gapTimeout: '1h' } } };
  return withWorkers(1, { url, handler }, async (ask) => {
    await until(async () => (await jsm.streams.info(BACKLOG)).state.messages === count - 1);
    await publishVersions(nc, 1, () => ['a', 1]);
    return rateOf(ask, count);
  });
}

/** Every key begins with a gap. The time starts when the worker does, so it includes the moves to the backlog. */
async function skipGaps({ url, nc }, count) {
  await freshStream(nc, 0);
  await publishVersions(nc, count, (n) => [`k${n}`, 5]);
  const handler = { ordered: { key: 'key', partitions: 1, versioned: { gapTimeout: 1, onGap: 'skip' } } };
  return withWorkers(1, { url, handler, silent: true }, async (ask) => {
    const startedAt = performance.now();
    await rateOf(ask, count);
    const value = (count * 1000) / (performance.now() - startedAt);
    const [{ peak }] = await ask();
    return { value, 'peak resident MB': peak / 2 ** 20 };
  });
}

export async function gaps(context) {
  const [small, large] = [10_000, 100_000].map((count) => Math.round(count * context.scale));
  await compare("One key's backlog after its gap is filled", 'messages/s', context.rounds, {
    [`nats.js reads ${small}, one by one`]: () => readOneByOne(context, small),
    [`${small} versions`]: () => fillGap(context, small),
    [`${large} versions`]: () => fillGap(context, large),
  });
  await compare('Keys that each begin with a gap, which is skipped', 'keys/s', context.rounds, {
    [`${small} keys`]: () => skipGaps(context, small),
    [`${large} keys`]: () => skipGaps(context, large),
  });
}
