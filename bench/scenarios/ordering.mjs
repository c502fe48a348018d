import { jetstreamManager } from '@nats-io/jetstream';
import { compare } from '../support/compare.mjs';
import { fill, freshStream, ownersOfPartitions } from '../support/streams.mjs';
import { until } from '../support/wait.cjs';
import { rateOf, withWorkers } from '../support/workers.mjs';

const ORDERED = { ordered: { key: 'key' } };
/** For a backlog that must be copied whole before the time starts. */
const COPIED = { ordered: { key: 'key', maxBytes: 2 ** 28 } };
const thousandKeys = (n) => `bench.k${n % 1000}`;

/**
 * The backlog builds up behind paused consumers, so that the time includes no start-up, rebalancing or copying. It is
 * drained twice and only the second time counts, because the first mostly measures V8's compiler.
 */
export async function drainBacklog({ url, nc }, workers, count, handler, millis, subjectOf = thousandKeys) {
  await freshStream(nc, 0);
  const jsm = await jetstreamManager(nc);
  return withWorkers(workers, { url, handler, millis }, async (ask) => {
    if (handler.ordered || handler.group)
      await until(async () => new Set(await ownersOfPartitions(jsm)).size === workers);
    const [stream = 'BENCH'] = await jsm.streams.names('_NJS1.partitions.>').next();
    const names = (await jsm.consumers.list(stream).next()).map(({ name }) => name);
    const drain = async (total) => {
      await Promise.all(names.map((name) => jsm.consumers.pause(stream, name, new Date(Date.now() + 3_600_000))));
      await fill(nc, count, { subjectOf });
      await until(async () => (await jsm.streams.info(stream)).state.last_seq === total);
      await ask('reset');
      await Promise.all(names.map((name) => jsm.consumers.resume(stream, name)));
      return rateOf(ask, count);
    };
    await drain(count);
    return drain(2 * count);
  });
}

export async function ordering(context) {
  const { url, nc, rounds, scale } = context;
  const scaled = (count) => Math.round(count * scale);
  const onWorkers = (workers) => () => drainBacklog(context, workers, scaled(15_000 * workers), COPIED, 5);
  await compare('1,000 keys in order, a 5 ms handler', 'messages/s', rounds, {
    'ordered, 1 worker': onWorkers(1),
    'ordered, 2 workers': onWorkers(2),
    'ordered, 4 workers': onWorkers(4),
    'max_ack_pending: 1': () => drainBacklog(context, 1, scaled(200), { maxAckPending: 1 }, 5),
  });

  const count = scaled(100_000);
  await compare(`${count} messages on 1,000 keys, an empty handler, 1 worker`, 'messages/s', rounds, {
    unordered: () => drainBacklog(context, 1, count, {}),
    ordered: () => drainBacklog(context, 1, count, COPIED),
    'ordered, from cold, while the server copies': async () => {
      await freshStream(nc, count, { subjectOf: thousandKeys });
      return withWorkers(1, { url, handler: ORDERED }, (ask) => rateOf(ask, count));
    },
  });
}

export async function keys({ url, nc, scale }) {
  const withKeys = (count) => async () => {
    await freshStream(nc, count, { subjectOf: (n) => `bench.k${n}` });
    return withWorkers(1, { url, handler: ORDERED }, async (ask) => {
      await rateOf(ask, count);
      const [{ heap, peak }] = await ask('memory');
      return { value: heap / 2 ** 20, 'peak resident MB': peak / 2 ** 20 };
    });
  };
  const counts = [100_000, 1_000_000].map((count) => Math.round(count * scale));
  const contenders = Object.fromEntries(counts.map((count) => [`${count} distinct keys`, withKeys(count)]));
  await compare("An ordered worker's memory after one message for each key", 'heap MB', 1, contenders);
}
