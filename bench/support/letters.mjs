import { createHash } from 'node:crypto';
import { jetstream, jetstreamManager } from '@nats-io/jetstream';
import { runContender } from './compare.mjs';
import { freshStream, order } from './streams.mjs';

const CONSUMER = 'work';
const ERROR = {
  name: 'Error',
  message: 'The provider is down',
  stack: `Error: The provider is down${'\n    at Orders.handle (/app/dist/orders/orders.controller.js:42:13)'.repeat(10)}`,
};

const digest = (length, ...parts) => createHash('sha256').update(JSON.stringify(parts)).digest('hex').slice(0, length);

/**
 * Leaves the server with `count` dead letters, and returns the name of their stream. With `keys`, they are the
 * interleaved backlogs of that many parked keys. The records are written as docs/formats.md describes them, because
 * failing a handler that often would take most of each round.
 */
export async function freshLetters({ url, nc }, { count, keys, bytes = 250 }) {
  await freshStream(nc, 0);
  await runContender('letter-worker', { url, durable: CONSUMER, isOrdered: keys !== undefined });
  const js = jetstream(nc);
  const unconfirmed = Math.ceil(250_000 / bytes);
  for (let n = 1; n <= count; n++) {
    for (const record of keys ? parkedRecords(n, keys, bytes) : [letterRecord(n, bytes)]) {
      if (n % unconfirmed === 0 || n === count) await js.publish(...record);
      else nc.publish(...record);
    }
  }
  const stream = keys ? 'njs1-backlog-bench' : 'njs1-dead-bench';
  const { state } = await (await jetstreamManager(nc)).streams.info(stream);
  if (state.messages !== count) throw new Error(`${stream} has ${state.messages} of ${count} dead letters`);
  return stream;
}

function letterRecord(n, bytes) {
  const head = { ...headOf(n), ...failure() };
  const key = digest(32, head.stream, CONSUMER, String(n), head.storedAt, '0');
  return [`_NJS1.dead.bench.letter.${CONSUMER}.${key}`, bodyOf(head, `bench.k${n % 100}`, bytes)];
}

function parkedRecords(n, keys, bytes) {
  const address = { consumer: CONSUMER, partition: 0, key: `k${n % keys}` };
  const hash = digest(32, address.key);
  const head = { ...headOf(n), ...address, order: n, addedAt: new Date().toISOString() };
  const entry = [`_NJS1.backlog.bench.letter.${CONSUMER}.${hash}.${n}`, bodyOf(head, `bench.${address.key}`, bytes)];
  if (n > keys) return [entry];
  const parked = { v: 1, ...address, scheme: '', state: 'parked', failure: { ...failure(), order: n } };
  return [entry, [`$KV.njs1-order-bench.mark.${digest(16, CONSUMER)}.0.${hash}`, JSON.stringify(parked)]];
}

function headOf(n) {
  return { v: 1, stream: 'BENCH', consumer: CONSUMER, sequence: n, storedAt: `${Date.now()}000000`, generation: 0 };
}

function failure() {
  return { reason: 'exhausted', error: ERROR, attempts: 5, failedAt: new Date().toISOString() };
}

function bodyOf(head, subject, bytes) {
  return [JSON.stringify(head), JSON.stringify({ subject, headers: [] }), order(head.sequence, bytes)].join('\n');
}
