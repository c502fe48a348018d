import { setTimeout as sleep } from 'node:timers/promises';
import { jetstreamManager } from '@nats-io/jetstream';
import { compare } from '../support/compare.mjs';
import { freshStream, order, ownersOfPartitions } from '../support/streams.mjs';
import { until } from '../support/wait.cjs';
import { withWorkers } from '../support/workers.mjs';

const WORKERS = 4;
const PARTITIONS = 16;
const KEYS = 200;
const PER_SECOND = 600;
const REBALANCE_SECONDS = 25;
const MEASURE_SECONDS = 8;

const partitionOf = (key) =>
  ([...Buffer.from(key)].reduce((hash, byte) => Math.imul(hash ^ byte, 0x01000193), 0x811c9dc5) >>> 0) % PARTITIONS;

/** Draws keys so that the nth is n times rarer than the first. */
function zipf(prefix) {
  let total = 0;
  const bounds = Array.from({ length: KEYS }, (_, n) => (total += 1 / (n + 1)));
  return () => {
    const point = Math.random() * total;
    return `${prefix}${bounds.findIndex((bound) => point <= bound)}`;
  };
}

/** Returns the lowest possible load of the busiest worker, found by exhaustive search. */
function bestPossible(weights) {
  const sorted = weights.toSorted((a, b) => b - a);
  const loads = Array(WORKERS).fill(0);
  let best = Infinity;
  const place = (index) => {
    if (index === sorted.length) best = Math.max(...loads);
    for (let worker = 0; index < sorted.length && worker < WORKERS; worker++) {
      if (loads.indexOf(loads[worker]) < worker) continue;
      loads[worker] += sorted[index];
      if (Math.max(...loads) < best) place(index + 1);
      loads[worker] -= sorted[index];
    }
  };
  place(0);
  return best;
}

async function publishFor(nc, seconds, draw) {
  const weights = Array(PARTITIONS).fill(0);
  const start = performance.now();
  for (let sent = 0; sent < seconds * PER_SECOND; sent++) {
    const early = start + (sent * 1000) / PER_SECOND - performance.now();
    if (early > 5) await sleep(early);
    const key = draw();
    weights[partitionOf(key)]++;
    nc.publish(`bench.${key}`, order(sent));
  }
  return weights;
}

export async function skew({ url, nc, rounds }) {
  const jsm = await jetstreamManager(nc);
  let round = 0;
  const run = async () => {
    await freshStream(nc, 0);
    const draw = zipf(`round${round++}-`);
    return withWorkers(WORKERS, { url, millis: 5, handler: { ordered: { key: 'key' } } }, async (ask) => {
      await until(async () => new Set(await ownersOfPartitions(jsm)).size === WORKERS);
      const firstOwners = await ownersOfPartitions(jsm);
      await publishFor(nc, REBALANCE_SECONDS, draw);
      const before = await ask();
      const weights = await publishFor(nc, MEASURE_SECONDS, draw);
      const handled = (await ask()).map(({ count }, worker) => count - before[worker].count);
      const unbalanced = firstOwners.map((owner) =>
        weights.reduce((sum, weight, partition) => sum + (firstOwners[partition] === owner ? weight : 0), 0),
      );
      const best = bestPossible(weights);
      return { value: Math.max(...handled) / best, 'without rebalancing': Math.max(...unbalanced) / best };
    });
  };
  const title = `A Zipf load of ${PER_SECOND} messages/s on ${KEYS} keys, a 5 ms handler, ${WORKERS} workers`;
  await compare(title, 'busiest worker against the best possible', rounds, { ordered: run });
}
