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
