import { ACK, HAND_BACK, type Outcome } from '../../core/delivery/delivery.js';
import { HeldMessage, type Origin, type Redriven } from '../../core/delivery/held-message.js';
import { compose, type Pipeline, type Step } from '../../core/delivery/pipeline.js';
import type { PartitionEntry } from './leases/lease-table.js';
import type { LoadMeter } from './leases/load-meter.js';
import { Bag } from '../../util/bag.js';
import type { Clock } from '../../util/clock.js';
import type { Effort } from '../../core/progress/effort.js';
import type { MessageJob } from './keys/key-store.js';
import { PartitionLost, type PartitionLease } from './leases/partition-lease.js';
import type { OrderedRoute } from './options.js';

/** A job of a partition. Until it is settled or put in a backlog, the consumer holds a delivery for it. */
export interface PartitionJob extends MessageJob {
  readonly delivery?: { readonly held: HeldMessage; readonly settle: (outcome: Outcome) => void };
  /** Set if the job is a redriven dead letter. */
  readonly original?: Redriven | undefined;
}

export interface JobRunnerParts {
  readonly route: OrderedRoute;
  readonly steps: readonly Step[];
  readonly partition: number;
  readonly grant: Pick<PartitionEntry, 'token' | 'crashes'>;
  readonly ownership: PartitionLease;
  readonly meter: LoadMeter;
  readonly clock: Clock;
  /** Receives the outcome of each attempt, because an attempt that is retried in place never reaches the consumer. */
  readonly effort?: Pick<Effort, 'ended'>;
}

/** Takes one partition's jobs through the handler's pipeline, one attempt at a time, and acks them. */
export class JobRunner {
  private readonly running = new Bag<HeldMessage>();
  private readonly interrupted = new WeakSet<HeldMessage>();
  /** The keys whose redriven dead letter is running, or is waiting for the key's current attempt to end. */
  private readonly outOfOrderRuns = new Map<string, { ended: Promise<unknown>; start: () => void }>();
  private readonly origin: Origin;
  private readonly pipeline: Pipeline;
  private stopped = false;

  constructor(private readonly parts: JobRunnerParts) {
    const { consumer, pattern, options } = parts.route;
    // A view needs no ack extension, because the consumer extends its own delivery.
    this.origin = { consumer, pattern, codec: options.codec, feed: { extend: () => {} } };
    this.pipeline = compose(parts.steps, (held) => this.handle(held));
  }

  get attempts(): HeldMessage[] {
    return this.running.toArray();
  }

  /** Returns the job as a handler sees it. Each attempt gets a new view, with its own signal and payload. */
  view(job: Omit<PartitionJob, 'size'>, key?: string): HeldMessage {
    const { route, partition, grant } = this.parts;
    const ordering =
      key === undefined
        ? undefined
        : { key, partition, fencingToken: grant.token, version: route.ordering.versioned && job.order };
    const inPlace = ordering && {
      lostOwners: grant.crashes,
      hasHistory: job.hasRun === true || (job.entry !== undefined && !job.isUntried),
      isFirstHere: !job.hasRun,
    };
    // The server does not count the deliveries of a backlog entry, so each crashed owner counts as one.
    const message = job.isInherited ? { ...job.message, deliveryCount: 1 + grant.crashes } : job.message;
    const held = new HeldMessage(message, this.origin, ordering, inPlace);
    if (job.original) held.unwrap(job.original);
    return held;
  }

  attempt(key: string, job: PartitionJob): Promise<Outcome> {
    const { ownership } = this.parts;
    const outOfOrder = this.outOfOrderRuns.size > 0 ? this.outOfOrderRuns.get(key) : undefined;
    const wait = ownership.isSafe ? outOfOrder?.ended : ownership.whenSafe();
    if (wait) return wait.then(() => this.attempt(key, job));
    // A job that began now could wait in a step, after the partition has recalled those that wait.
    return this.stopped ? Promise.resolve(HAND_BACK) : this.run(key, job);
  }

  /**
   * Runs a job that has lost its place in the order, between two attempts of its key. Returns `undefined` if the
   * partition has stopped, or its lease is not safe.
   */
  async runOutOfOrder(key: string, job: PartitionJob): Promise<Outcome | undefined> {
    while (this.outOfOrderRuns.has(key)) await this.outOfOrderRuns.get(key)!.ended;
    if (this.stopped || !this.parts.ownership.isSafe) return undefined;
    let start!: () => void;
    const outcome = new Promise<void>((resolve) => (start = resolve))
      .then(() => this.run(key, job))
      .finally(() => this.outOfOrderRuns.delete(key));
    this.outOfOrderRuns.set(key, { ended: Promise.allSettled([outcome]), start });
    if (!this.attempts.some((held) => held.ordering!.key === key)) start();
    return outcome;
  }

  outOfOrderRunsEnded(): Promise<unknown> {
    return Promise.all(Array.from(this.outOfOrderRuns.values(), ({ ended }) => ended));
  }

  /** Acks once the lease is safe, because an ack from a former owner could lower the new owner's barrier too early. */
  ack(job: PartitionJob): Promise<void> {
    const { ownership } = this.parts;
    if (!ownership.isSafe) return ownership.whenSafe().then(() => this.ack(job));
    return new Promise((resolve, reject) => {
      job.delivery!.held.whenConfirmed((confirmed) =>
        confirmed ? resolve(job.afterAck?.()) : reject(new Error('an ack was not confirmed')),
      );
      job.delivery!.settle(ACK);
    });
  }

  /** Aborts the signals of the running handlers. An error that they throw afterwards does not count as a failure. */
  interrupt(): void {
    for (const held of this.attempts) {
      this.interrupted.add(held);
      held.abort(new PartitionLost());
    }
  }

  stop(): void {
    this.stopped = true;
  }

  private async run(key: string, job: PartitionJob): Promise<Outcome> {
    const held = (job.run = this.view(job, key));
    job.hasRun = true;
    const ticket = this.running.add(held);
    try {
      const outcome = await this.pipeline(held);
      this.parts.effort?.ended(outcome);
      return outcome;
    } finally {
      this.running.remove(ticket);
      if (this.outOfOrderRuns.size > 0) this.outOfOrderRuns.get(key)?.start();
    }
  }

  // This is the last step before Nest's pipeline, so nothing waits between the lease check and the handler's start.
  private async handle(held: HeldMessage): Promise<Outcome> {
    const { route, ownership, meter, clock, partition } = this.parts;
    if (this.stopped || !ownership.isSafe || held.isAborted) return HAND_BACK;
    const startedAt = clock.now();
    try {
      return await route.handle(held);
    } catch (error) {
      if (this.interrupted.has(held) || !ownership.isSafe) return HAND_BACK;
      throw error;
    } finally {
      meter.record(partition, held.ordering!.key, clock.now() - startedAt);
    }
  }
}
