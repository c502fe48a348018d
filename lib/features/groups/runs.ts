import type { Outcome } from '../../core/delivery/delivery.js';
import type { HeldMessage } from '../../core/delivery/held-message.js';
import type { PartitionJob } from '../ordering/job-runner.js';
import type { BacklogParts, GroupBacklog, Taken } from './group-backlog.js';

/** The group whose turn it is. Each of the functions here ends that turn once, as soon as the handler has returned. */
export interface Turn {
  readonly key: string;
  readonly parts: BacklogParts;
  endTurn(run: HeldMessage | undefined): void;
  proceed(): void;
  setAside(job: PartitionJob): void;
}

/** A redriven dead letter, which its own consumer settles. */
export interface Redrive {
  readonly job: PartitionJob;
  readonly resolve: (outcome: Outcome | undefined) => void;
}

export async function runRedriven(turn: Turn, { job, resolve }: Redrive): Promise<void> {
  let outcome: Outcome | undefined;
  try {
    outcome = await turn.parts.ports.attempt(turn.key, job);
  } finally {
    turn.endTurn(job.run);
    // A stopped partition hands the job back without an attempt.
    resolve(job.run && outcome);
  }
}

/** Runs a job that the partition's consumer holds. */
export async function runDelivered(turn: Turn, job: PartitionJob): Promise<void> {
  const { key } = turn;
  const { ports } = turn.parts;
  try {
    let outcome: Outcome;
    try {
      outcome = await ports.attempt(key, job);
    } finally {
      turn.endTurn(job.run);
    }
    if (outcome.kind === 'retry') {
      if (outcome.error) ports.report(key, job, outcome);
      ports.forgetAttempt(job);
      return turn.setAside(job);
    }
    if (outcome.kind === 'terminate') await ports.deadLetter(job, outcome);
    // No other job depends on this ack, so it is awaited only if something has to follow its confirmation.
    if (job.run!.onConfirmed || job.afterAck || !ports.sendAck(job)) await ports.ack(job);
    ports.report(key, job, outcome);
  } catch (error) {
    ports.handBack(job);
    throw error;
  }
}

/** Reads the next job of the backlog, and runs it. */
export async function runStored(turn: Turn, backlog: GroupBacklog): Promise<void> {
  const { key } = turn;
  const { ports } = turn.parts;
  let taken: Taken | undefined;
  let outcome: Outcome;
  try {
    try {
      taken = await backlog.take();
      if (!taken) return;
      // The next job can be read while this one runs.
      turn.proceed();
      const { corrupt } = taken.job;
      outcome = corrupt
        ? { kind: 'terminate', reason: 'undecodable', error: corrupt }
        : await ports.attempt(key, taken.job);
    } finally {
      turn.endTurn(taken?.job.run);
    }
    const { job } = taken;
    if (outcome.kind === 'terminate') await ports.deadLetter(job, outcome);
    if (outcome.kind === 'retry') backlog.retryLater(taken, outcome.delay, outcome.error !== undefined);
    else await backlog.remove(job);
    if (outcome.kind !== 'retry' || outcome.error) ports.report(key, job, outcome);
  } finally {
    taken?.release();
  }
}
