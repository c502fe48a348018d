import type { Outcome } from '../../core/delivery/delivery.js';
import type { HeldMessage } from '../../core/delivery/held-message.js';
import { partitionOf } from '../../util/partition.js';
import { DEFAULT_CONCURRENCY } from '../../core/runtime/route.js';
import { GIVEN_UP } from '../../core/retries/attempt-history.js';
import type { Started } from '../../core/runtime/runner.js';
import type { Work } from '../../core/runtime/work.js';
import type { PartitionJob } from './job-runner.js';
import { OrderedWorker } from './ordered-worker.js';
import { noPlace, placeOf } from './keys/placement.js';
import type { CreateQueues } from './partition-queues.js';
import type { Partitioned } from './provision.js';
import type { OrderingContext } from './context.js';
import type { OrderedRoute } from './options.js';

/** A redriven dead letter is passed from worker to worker until it reaches the owner of its partition. */
const TO_ANOTHER_WORKER: Outcome = Object.freeze({ kind: 'retry', delay: 100 });

export function startOrdered(
  context: OrderingContext,
  route: OrderedRoute,
  partitioned: Partitioned,
  createQueues: CreateQueues,
): Started {
  const worker = new OrderedWorker(context, route, partitioned, createQueues);
  const redriveWork = (): Work => ({
    pattern: route.pattern,
    codec: route.options.codec,
    concurrency: route.options.concurrency ?? DEFAULT_CONCURRENCY,
    prefetch: 0,
    steps: { deadLetter: context.deadLetters.step },
    handle: (held) => runRedriven(worker, route, held),
    settled: (held, outcome) => outcome !== TO_ANOTHER_WORKER && context.workers.reportOutcome(route, held, outcome),
  });
  return { runners: [worker], redriveWork };
}

/**
 * Runs a redriven dead letter. Its key has continued without it, so it cannot be put back in order. It still never runs
 * at the same time as another message of its key.
 */
async function runRedriven(worker: OrderedWorker, route: OrderedRoute, held: HeldMessage): Promise<Outcome> {
  const unchecked = await route.ordering.beforeKey?.(held).catch(noPlace);
  const place = unchecked ?? placeOf(route, held, () => held);
  if ('kind' in place) return place;
  const { keyTokens, partitions } = route.ordering;
  const tokens = held.subject.split('.');
  const partition = partitionOf(keyTokens.map((position) => tokens[position]).join(''), partitions);
  const { message, original } = held;
  const job: PartitionJob = { message, size: message.size, original, order: place.version ?? 0 };
  // The job's own view of the message is what runs. This delivery only waits for it, which can take a rate limit's period.
  held.beginWait();
  const outcome = await worker.partition(partition)?.runRedriven(place.key, job);
  if (!outcome) return TO_ANOTHER_WORKER;
  // The handler ran on a view of the message. The results are copied to the delivery, which is settled and logged.
  const run = job.run!;
  held.attempt = run.attempt;
  held.context = run.context;
  GIVEN_UP.set(held, GIVEN_UP.get(run));
  held.whenConfirmed((confirmed) => run.confirm(confirmed));
  return outcome;
}
