import { withCluster } from '../support/cluster.mjs';
import { compare, runContender } from '../support/compare.mjs';
import { removeContenderState, freshStream } from '../support/streams.mjs';

const BARE = 'nats.js consume(), unconfirmed acks';
const IN_NEST = "the same through Nest's pipeline";
const PLUGINS = 'the nestjs-plugins transport';
const OURS = 'nest-jetstream, default options';

/** Returns a function that creates contenders, which all get the same messages. */
async function onBacklog({ url, nc }, count, stream) {
  const deletesOnAck = stream.retention === 'workqueue';
  if (!deletesOnAck) await freshStream(nc, count, stream);
  return (name, options) => async () => {
    await (deletesOnAck ? freshStream(nc, count, stream) : removeContenderState(nc));
    return runContender(name, { url, count, ...options });
  };
}

export async function throughput(context) {
  const count = Math.round(200_000 * context.scale);
  for (const retention of ['limits', 'workqueue']) {
    const run = await onBacklog(context, count, { retention });
    const title = `${count} JSON messages of 250 bytes, empty async handler, ${retention} stream`;
    const contenders = {
      [BARE]: run('bare-client'),
      [IN_NEST]: run('bare-in-nest'),
      [PLUGINS]: run('nestjs-plugins'),
      [OURS]: run('transport'),
    };
    await compare(title, 'messages/s', context.rounds, contenders, [IN_NEST, PLUGINS]);
  }
}

export function replicas({ rounds, scale }) {
  const count = Math.round(100_000 * scale);
  return withCluster(async (cluster) => {
    for (const retention of ['limits', 'workqueue']) {
      const run = await onBacklog(cluster, count, { retention, num_replicas: 3 });
      const title = `${count} JSON messages of 250 bytes, empty async handler, ${retention} stream, three replicas`;
      await compare(title, 'messages/s', rounds, { [BARE]: run('bare-client'), [OURS]: run('transport') });
    }
  });
}

export async function enhancers(context) {
  const count = Math.round(100_000 * context.scale);
  const run = await onBacklog(context, count, {});
  await compare(`${count} messages, a global guard, pipe, interceptor and filter`, 'messages/s', context.rounds, {
    "nats.js consume() through Nest's pipeline": run('bare-in-nest', { enhancers: true }),
    [OURS]: run('transport', { enhancers: true }),
  });
}

export async function large(context) {
  const count = Math.round(20_000 * context.scale);
  for (const retention of ['limits', 'workqueue']) {
    const run = await onBacklog(context, count, { retention, bytes: 16_384 });
    const title = `${count} JSON messages of 16 KB, empty async handler, ${retention} stream`;
    await compare(title, 'messages/s', context.rounds, {
      [BARE]: run('bare-client'),
      [OURS]: run('transport'),
    });
  }
}

export async function idempotency(context) {
  await idempotencyOn(context, 1, context);
  await withCluster((cluster) => idempotencyOn(cluster, 3, context));
}

async function idempotencyOn(servers, replicas, { rounds, scale }) {
  const count = Math.round(30_000 * scale);
  const run = await onBacklog(servers, count, { withIds: true, num_replicas: replicas });
  // The hand-written version is fastest with about this many messages in flight.
  const byHand = { idempotency: true, maxAckPending: 100, replicas };
  await compare(`${count} messages, each with its own id, ${replicas} replica(s)`, 'messages/s', rounds, {
    'key-value create and update by hand': run('bare-client', byHand),
    'idempotency: true': run('transport', { idempotency: true }),
  });
}
