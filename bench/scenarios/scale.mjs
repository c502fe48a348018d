import { compare, runContender } from '../support/compare.mjs';
import { freshStream } from '../support/streams.mjs';

export function backlog({ url, nc, rounds, scale }) {
  const contender = (count) => async () => {
    await freshStream(nc, count);
    return runContender('transport', { url, count }, ['--expose-gc']);
  };
  const counts = [100_000, 1_000_000].map((count) => Math.round(count * scale));
  const contenders = Object.fromEntries(counts.map((count) => [`${count} messages`, contender(count)]));
  return compare('Draining a backlog, empty async handler', 'messages/s', rounds, contenders);
}

export async function memory({ url, nc, rounds, scale }) {
  const count = Math.round(400 * scale);
  const contender = (handlers, options) => async () => {
    await freshStream(nc, count / handlers, { bytes: 1_000_000, subjectOf: (n) => `bench.k${n}` });
    const config = { url, count, handlers, options };
    return runContender('large-backlog', config, ['--expose-gc', '--max-old-space-size=256']);
  };
  await compare(`${count} deliveries of 1 MB, a 50 ms handler, a 256 MB heap`, 'messages/s', rounds, {
    'one handler': contender(1, {}),
    '20 handlers': contender(20, {}),
    'one ordered handler': contender(1, { ordered: { key: 'key' } }),
  });
}

export function handlers({ url, nc, rounds, scale }) {
  const contender = (count) => async () => {
    await freshStream(nc, 0);
    return runContender('many-handlers', { url, handlers: count, idle: 5000 * scale }, ['--expose-gc']);
  };
  return compare('A first start, and then no messages', 'start-up, ms', rounds, {
    '20 handlers': contender(20),
    '200 handlers': contender(200),
  });
}
