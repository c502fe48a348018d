import { compare, runContender } from '../support/compare.mjs';
import { freshStream, order } from '../support/streams.mjs';

const onEmptyStream =
  ({ url, nc }, name, count) =>
  (options) =>
  async () => {
    await freshStream(nc, 0);
    return runContender(name, { url, count, body: order(0), ...options });
  };

export function publishing(context) {
  const count = Math.round(100_000 * context.scale);
  const run = onEmptyStream(context, 'publish-many', count);
  const WITH_IDS = 'js.publish with a message id';
  const contenders = {
    'js.publish, noAsyncTraces': run({ variant: 'bare' }),
    [WITH_IDS]: run({ variant: 'bare', withIds: true }),
    publishMany: run({ variant: 'ours' }),
  };
  return compare(`${count} messages of 250 bytes, 512 in flight`, 'messages/s', context.rounds, contenders, [WITH_IDS]);
}

export function latency(context) {
  const count = Math.ceil(5000 * context.scale);
  const run = onEmptyStream(context, 'paced-latency', count);
  return compare(`From publish to handler, ${count} messages at 1,000 a second`, 'p50, ms', context.rounds, {
    'js.publish and consume()': run({ variant: 'bare', withIds: true }),
    'nest-jetstream, default options': run({ variant: 'ours' }),
  });
}
