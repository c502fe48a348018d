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
  /** Set if it is a dead letter that was redriven. */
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
  /** Told of each attempt, as one that is retried in place never reaches the consumer. */
  readonly effort?: Pick<Effort, 'ended'>;
}

/** Takes one partition's jobs through the handler's pipeline, one attempt at a time, and acks them. */
export class JobRunner {
  private readonly underWay = new Bag<HeldMessage>();
  private readonly interrupted = new WeakSet<HeldMessage>();
  /** The keys that have a redriven letter running, or waiting for the key's attempt under way to end. */
  private readonly asides = new Map<string, { ended: Promise<unknown>; start: () => void }>();
  private readonly origin: Origin;
  private readonly pipeline: Pipeline;
  private stopped = false;

  constructor(private readonly parts: JobRunnerParts) {
    const { consumer, pattern, options } = parts.route;
    // The consumer's own delivery is what gets extended.
    this.origin = { consumer, pattern, codec: options.codec, feed: { extend: () => {} } };
    this.pipeline = compose(parts.steps, (held) => this.handle(held));
  }

  get attempts(): HeldMessage[] {
    return this.underWay.toArray();
  }

  /** The job as a handler sees it. Each attempt gets a new one, with a new signal and a payload of its own. */
  view(job: PartitionJob, key?: string): HeldMessage {
    const { route, partition, grant } = this.parts;
    const ordering =
      key === undefined
        ? undefined
        : { key, partition, fencingToken: grant.token, version: route.ordering.versioned && job.order };
    const inPlace = ordering && {
      lostOwners: grant.crashes,
      hasHistory: job.run !== undefined || job.entry !== undefined,
      isFirstHere: !job.run,
    };
    const held = new HeldMessage(job.message, this.origin, ordering, inPlace);
    if (job.original) held.unwrap(job.original);
    return held;
  }

  async attempt(key: string, job: PartitionJob): Promise<Outcome> {
    if (!this.parts.ownership.isSafe) await this.parts.ownership.whenSafe();
    while (this.asides.size > 0 && this.asides.has(key)) await this.asides.get(key)!.ended;
    return this.run(key, job);
  }

  /** Runs a job that has lost its place in the order, between two attempts of its key. Gives nothing if it cannot now. */
  async aside(key: string, job: PartitionJob): Promise<Outcome | undefined> {
    while (this.asides.has(key)) await this.asides.get(key)!.ended;
    if (this.stopped || !this.parts.ownership.isSafe) return undefined;
    let start!: () => void;
    const outcome = new Promise<void>((resolve) => (start = resolve))
      .then(() => this.run(key, job))
      .finally(() => this.asides.delete(key));
    this.asides.set(key, { ended: Promise.allSettled([outcome]), start });
    if (!this.attempts.some((held) => held.ordering!.key === key)) start();
    return outcome;
  }

  asidesEnded(): Promise<unknown> {
    return Promise.all(Array.from(this.asides.values(), ({ ended }) => ended));
  }

  /** An ack from a former owner could let the new one's barrier down too early, so it waits until it is safe. */
  ack(job: PartitionJob): Promise<void> {
    const { ownership } = this.parts;
    if (!ownership.isSafe) return ownership.whenSafe().then(() => this.ack(job));
    return new Promise((resolve, reject) => {
      job.delivery!.held.whenConfirmed((confirmed) =>
        confirmed ? resolve() : reject(new Error('an ack was not confirmed')),
      );
      job.delivery!.settle(ACK);
    });
  }

  /** Aborts the signals of running handlers. What they throw from now on is no fault of their messages. */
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
    const ticket = this.underWay.add(held);
    try {
      const outcome = await this.pipeline(held);
      this.parts.effort?.ended(outcome);
      return outcome;
    } finally {
      this.underWay.remove(ticket);
      if (this.asides.size > 0) this.asides.get(key)?.start();
    }
  }

  // The last step before Nest's pipeline, so that no wait lies between the check of the lease and the start.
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
