import { ACK, HAND_BACK, type Outcome } from '../../core/delivery/delivery.js';
import type { RetryTimers } from '../../core/retries/retry-timers.js';
import type { Provisioned } from '../../core/runtime/supervisor.js';
import type { OrderingContext } from './context.js';
import type { JobRunner, PartitionJob } from './job-runner.js';
import type { KeyLimits } from './keys/key-queue-ports.js';
import { deadLetterIdOf, type KeyStore } from './keys/key-store.js';
import type { PartitionLease } from './leases/partition-lease.js';
import type { OrderedRoute } from './options.js';
import type { QueueParts } from './partition-queues.js';
import type { Reading } from './reading.js';

const MAX_HELD_BY_WAITING_KEY = 16;

export interface QueuePortParts {
  readonly context: OrderingContext;
  readonly route: OrderedRoute;
  readonly provisioned: Provisioned;
  readonly partition: number;
  readonly reading: Reading;
  readonly jobs: JobRunner;
  readonly store: KeyStore;
  readonly limits: KeyLimits;
  readonly retryTimers: RetryTimers;
  readonly ownership: PartitionLease;
  /** Returns the outcome for a job whose pipeline failed. */
  readonly faulted: (job: PartitionJob, error: unknown) => Outcome;
  readonly mayPull: () => void;
  readonly reportGap: (error: Error) => void;
  /** Returns the sequence up to which the barrier has admitted every message. */
  readonly admittedUpTo: () => number;
}

/** Connects the key queues of one partition to its jobs, its store and the dead-letter queue. */
export function queuePorts(parts: QueuePortParts): QueueParts['ports'] {
  const { context, route, provisioned, partition, reading, jobs, store, ownership } = parts;
  const { onExhausted, versioned } = route.ordering;
  const window = provisioned.state.config.max_ack_pending!;
  const maxHeld = Math.min(Math.floor(window / 8), MAX_HELD_BY_WAITING_KEY);
  return {
    clock: context.clock,
    policy: { onExhausted, versioned, maxHeld, maxHeldByAll: window / 2 },
    store,
    limits: parts.limits,
    attempt: (key, job) => {
      store.inheritStrayParts(key, job);
      return jobs.attempt(key, job).catch((error: unknown) => parts.faulted(job, error));
    },
    retryClock: ({ message }) => parts.retryTimers.clockOf(message),
    forgetAttempt: (job) => (job.run = undefined),
    ack: (job) => jobs.ack(job),
    sendAck: (job) => {
      const { isSafe } = ownership;
      if (isSafe) job.delivery!.settle(ACK);
      return isSafe;
    },
    handBack: (job) => job.delivery!.settle(HAND_BACK),
    deadLetter: (job, { reason, error }) =>
      ownership.retryUntilSuccess(() => context.deadLetters.add(job.run ?? jobs.view(job), reason, error)),
    mayPull: parts.mayPull,
    admittedUpTo: parts.admittedUpTo,
    reportGap: parts.reportGap,
    report: (key, job, outcome) => {
      const held = job.run ?? jobs.view(job, key);
      const isParked = outcome?.kind === 'terminate' && (onExhausted === 'park' || outcome.reason === 'parked');
      if (isParked && outcome.reason !== 'parked') {
        context.deadLetters.announce(held, outcome.reason, outcome.error, deadLetterIdOf(job), key);
      }
      // A parked message's attempt record is kept until an operator frees the key.
      if (outcome && outcome.kind !== 'retry' && !isParked) held.confirm(true);
      context.workers.reportOutcome(route, held, outcome);
    },
    lastSequence: () => ownership.retryUntilSuccess(() => reading.lastSequence(partition, ownership.lost)),
  };
}
