import type { JetStreamHandlerOptions } from 'nest-jetstream';
import { startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { seededRandom } from '../support/random';
import { range, sleep, until } from '../support/wait';
import { spawnScript, type Worker } from '../support/worker';
import { consumer, IN_AN_HOUR } from './retries';

const [JOBS, KEYS, OPERATORS, RESTARTS] = [48, 16, 4, 4];

interface Run {
  n: number;
  attempt: number;
  from: number;
  /** The time and the kind of its end, unless its worker was killed first. */
  end?: { at: number; event: string };
  wasKilled: boolean;
}

function runsOf(workers: Worker[], killed: Set<Worker>): Run[] {
  const runs = workers.flatMap((worker) =>
    worker.events.flatMap(({ event, n, attempt, at }, index): Run[] => {
      if (event !== 'start') return [];
      const end = worker.events.slice(index + 1).find((each) => each.n === n && each.event !== 'start');
      return [{ n, attempt, from: at, end: end as Run['end'], wasKilled: killed.has(worker) }];
    }),
  );
  return runs.sort((a, b) => a.from - b.from);
}

it.each<[string, JetStreamHandlerOptions]>([
  ['a plain handler', { ordered: false }],
  ['an ordered handler', { ordered: { key: 'key', partitions: 4 } }],
  ['a group', { ordered: false, group: { key: 'key', partitions: 4 } }],
])(
  'competing operators run each attempt of %s once, while workers are killed and replaced',
  async (_, options) => {
    const random = seededRandom();
    const nats = await startNats();
    const handler = { ...options, ackWait: '5s', retry: { ...IN_AN_HOUR.retry, maxCrashes: 100 } };
    const workers: Worker[] = [];
    const killed = new Set<Worker>();
    const start = async () => {
      const worker = spawnScript('ordered-worker', { url: nats.url, handler });
      workers.push(worker);
      await worker.until('ready');
      return worker;
    };
    const live = [await start(), await start(), await start()];
    for (const n of range(JOBS)) {
      await nats.js.publish(`jobs.${n % KEYS}.run`, JSON.stringify({ n, failures: 3, millis: random(200) }));
    }
    const finished = () => new Set(workers.flatMap((worker) => worker.seen('end').map(({ n }) => n)));
    let isOver = false;
    const operate = async () => {
      const { admin } = await startApp(nats);
      while (!isOver) {
        const { retries } = await admin.listRetries();
        const sequences = [...retries.map(({ sequence }) => sequence), 1 + random(JOBS)];
        const calls = sequences.map((sequence) => admin.retryNow(consumer, sequence));
        // No worker answers for a partition whose owner was killed.
        await Promise.all(calls.map((call) => call.catch((error) => expect(error.message).toMatch(/worker/))));
        await sleep(random(300));
      }
    };
    const operating = Promise.all(range(OPERATORS).map(operate));

    try {
      for (const round of range(RESTARTS)) {
        await sleep(random(1500));
        const [worker] = live.splice(random(live.length), 1) as [Worker];
        if (round % 2 === 0) killed.add(worker);
        worker.signal(killed.has(worker) ? 'SIGKILL' : 'SIGTERM');
        await worker.exited;
        live.push(await start());
      }
      await Promise.race([operating, until(() => finished().size === JOBS, 120_000)]);
    } finally {
      isOver = true;
      await operating;
    }

    const runs = runsOf(workers, killed);
    for (const n of range(JOBS)) {
      const own = runs.filter((run) => run.n === n);
      for (const [index, run] of own.slice(1).entries()) {
        const before = own[index]!;
        expect(run.from).toBeGreaterThan(before.end?.at ?? before.from);
        // A kill can come before the failure or the ack is recorded.
        expect(before.wasKilled ? [0, 1] : [1]).toContain(run.attempt - before.attempt);
      }
      expect(own.at(-1)!.attempt).toBe(4);
    }
    for (const key of options.ordered ? range(KEYS) : []) {
      const order = runs.filter(({ n }) => n % KEYS === key).map(({ n }) => n);
      expect(order).toEqual(order.toSorted((a, b) => a - b));
    }
  },
  180_000,
);
