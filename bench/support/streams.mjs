import { randomUUID } from 'node:crypto';
import { jetstream, jetstreamManager } from '@nats-io/jetstream';
import { headers } from '@nats-io/transport-node';

/** Returns an order as JSON of exactly `bytes` bytes. */
export function order(n, bytes = 250) {
  const fields = {
    id: n,
    customer: `customer-${n % 997}`,
    total: 1999,
    currency: 'EUR',
    items: [1, 2, 3],
    note: '',
  };
  return JSON.stringify({ ...fields, note: 'x'.repeat(bytes - JSON.stringify(fields).length) });
}

/** Replaces every stream on the benchmark's own server with BENCH, holding `count` messages. */
export async function freshStream(nc, count, { subjectOf, withIds, bytes, ...config } = {}) {
  const jsm = await jetstreamManager(nc);
  for (const name of await jsm.streams.names().next()) await jsm.streams.delete(name);
  await jsm.streams.add({ name: 'BENCH', subjects: ['bench.>'], ...config });
  await fill(nc, count, { subjectOf, withIds, bytes });
}

export async function fill(nc, count, { subjectOf = () => 'bench.orders', withIds, bytes = 250 }) {
  const js = jetstream(nc);
  const unconfirmed = Math.ceil(500_000 / bytes);
  for (let n = 1; n <= count; n++) {
    const options = withIds ? { headers: headers() } : undefined;
    options?.headers.set('Nats-Msg-Id', randomUUID());
    const message = [subjectOf(n - 1), order(n - 1, bytes), options];
    if (n % unconfirmed === 0 || n === count) await js.publish(...message);
    else nc.publish(...message);
  }
}

/** Deletes the streams and consumers that contenders have created, and keeps BENCH with its messages. */
export async function removeContenderState(nc) {
  const jsm = await jetstreamManager(nc);
  for (const name of await jsm.streams.names().next()) if (name !== 'BENCH') await jsm.streams.delete(name);
  for (const { name } of await jsm.consumers.list('BENCH').next()) await jsm.consumers.delete('BENCH', name);
}

/** Returns the owner of each partition in the lease table, or an empty list during a rebalance. */
export async function ownersOfPartitions(jsm) {
  const entry = await jsm.streams.getMessage('KV_njs1-order-bench', {
    last_by_subj: '$KV.njs1-order-bench.table.*',
  });
  const partitions = entry?.json().partitions ?? [];
  return partitions.every(({ owner, target }) => owner === target) ? partitions.map(({ owner }) => owner) : [];
}
