import { allEnded } from '../../util/all-ended.js';
import { pauseAfter } from '../../util/clock.js';
import { Queue } from '../../util/queue.js';
import type { PartitionJob } from '../ordering/job-runner.js';
import { ReadCancelled } from '../ordering/keys/backlog.js';
import type { BlockedKey } from '../ordering/keys/key-queue-ports.js';
import type { QueueParts } from '../ordering/partition-queues.js';

/** What a waiting retry counts as against the limit on waiting keys. It is only a timer and two numbers. */
const RETRY_WEIGHT = 1 / 4;
/** While the limit on waiting keys is half full, a group with this many waiting retries tries no further message. */
const MANY_RETRIES = 100;

interface Retry {
  readonly order: number;
  /** How many times in a row the job was handed back. */
  readonly handBacks: number;
}

/** A job that was read from the backlog. `release` gives back its room in memory. */
export interface Taken {
  readonly job: PartitionJob;
  readonly handBacks: number;
  readonly release: () => void;
}

export interface BacklogParts {
  readonly ports: QueueParts['ports'];
  readonly isStopped: boolean;
}

/**
 * The messages of one group that wait on the server. Each entry is read once, oldest first, and stays until it is
 * finished. A failed one is remembered by its order, and read again when its retry is due. A new owner reads all entries
 * again, and learns from their attempt records which must still wait.
 */
export class GroupBacklog {
  /** The last entry that was read. */
  private readUpTo = 0;
  /** The last entry that may be read. Later ones could still be redelivered, because their acks are not confirmed. */
  private lastEntry = 0;
  private isReading = false;
  /** How many of the next untried jobs may have been running when an earlier owner crashed. */
  private suspects = 0;
  private readonly timers = new Set<() => void>();
  private readonly due = new Queue<Retry>();
  private record: BlockedKey | undefined;
  private weight = 0;

  constructor(
    private readonly key: string,
    private readonly parts: BacklogParts,
    private readonly changed: () => void,
  ) {
    this.weigh(1);
  }

  get hasUnread(): boolean {
    return this.readUpTo < this.lastEntry;
  }

  get canTake(): boolean {
    return this.due.size > 0 || (this.hasUnread && !this.isReading && !this.hasTooManyRetries);
  }

  /** True if nothing is known to be left, apart from jobs that were taken. */
  get seemsEmpty(): boolean {
    return !this.hasUnread && this.timers.size + this.due.size === 0;
  }

  /** True if more failures would take memory that other groups need. */
  get hasTooManyRetries(): boolean {
    const fill = this.parts.ports.limits.keys.retry.fill();
    return fill >= 0.5 && this.timers.size >= (fill >= 1 ? 1 : MANY_RETRIES);
  }

  /** Takes over the backlog that an earlier owner left. `concurrency` is how many jobs that owner ran at once. */
  async adopt(record: BlockedKey, concurrency: number): Promise<void> {
    this.record = record;
    this.suspects = record.isInherited ? concurrency : 0;
    this.lastEntry = await this.parts.ports.store.lastEntry(this.key);
  }

  /** Stores the jobs and acks them, or hands them back if the partition stops first. Only one call may be in progress. */
  async add(jobs: readonly PartitionJob[]): Promise<void> {
    const { parts } = this;
    let left = jobs;
    try {
      // The record comes first, because the next owner finds a backlog only by its record.
      this.record ??= await parts.ports.store.block(this.key, {}, () => parts.isStopped);
      if (!this.record) return;
      do left = await this.addWhatFits(left);
      while (left.length > 0 && !parts.isStopped);
    } finally {
      for (const job of left) parts.ports.handBack(job);
    }
  }

  /** Acks a delivered job if an earlier owner has stored it, and returns true if so. It needs no room in the stream. */
  async ackIfStored(job: PartitionJob): Promise<boolean> {
    const { ports } = this.parts;
    const stored = await this.read(() => ports.store.find(this.key, job.order), 0);
    stored?.release();
    if (!stored || stored.job.corrupt) return false;
    const entry = stored.job.entry!;
    await ports.ack(job);
    this.lastEntry = Math.max(this.lastEntry, entry);
    return true;
  }

  /** Reads a due retry, or else the next entry. Returns `undefined` if that has been removed. */
  async take(): Promise<Taken | undefined> {
    const { store } = this.parts.ports;
    const retry = this.due.shift();
    if (retry) {
      this.weigh(-RETRY_WEIGHT);
      const taken = await this.read(() => store.find(this.key, retry.order), retry.handBacks);
      if (taken) taken.job.hasRun = true;
      return taken;
    }
    const { lastEntry } = this;
    this.isReading = true;
    const taken = await this.read(() => store.after(this.key, this.readUpTo), 0);
    this.isReading = false;
    this.readUpTo = taken?.job.entry ?? lastEntry;
    if (taken) taken.job.isInherited = this.suspects > 0;
    return taken;
  }

  /** Removes a job that has succeeded or is a dead letter. */
  remove(job: PartitionJob): Promise<void> {
    if (job.isInherited && job.run?.attempt === 1) this.suspects--;
    return this.parts.ports.store.remove(job);
  }

  retryLater({ job, handBacks: before }: Taken, delay: number, hasFailed: boolean): void {
    const { ports } = this.parts;
    const { order } = job;
    const clock = ports.retryClock?.(job) ?? ports.clock;
    // A hand-back needs a backoff, because it uses no attempt.
    const handBacks = hasFailed ? 0 : before + 1;
    const cancel = clock.after(hasFailed ? delay : Math.max(delay, pauseAfter(handBacks)), () => {
      this.timers.delete(cancel);
      this.due.push({ order, handBacks });
      this.changed();
    });
    this.timers.add(cancel);
    this.weigh(RETRY_WEIGHT);
  }

  /** Removes the record if the server confirms that no entry is left, and returns true if so. No job may be taken. */
  async end(): Promise<boolean> {
    const { store } = this.parts.ports;
    // A frozen former owner can add an entry late. Without its record, nothing would ever read it.
    const left = await this.read(() => store.after(this.key, 0), 0);
    if (!left) await store.unblock(this.record!);
    else {
      left.release();
      this.lastEntry = left.job.entry!;
      this.readUpTo = 0;
    }
    return !left;
  }

  /** Frees its memory. What is on the server stays. */
  close(): void {
    for (const cancel of this.timers) cancel();
    this.timers.clear();
    this.weigh(-this.weight);
  }

  /** Returns the jobs that found no room. The others do not wait for them, because running those is what makes room. */
  private async addWhatFits(jobs: readonly PartitionJob[]): Promise<PartitionJob[]> {
    const { parts } = this;
    const entries: number[] = [];
    await allEnded(
      jobs.map(async (job) => {
        job.entry = await parts.ports.store.append(this.key, job, () => parts.isStopped || entries.length > 0);
        if (job.entry === undefined) return;
        entries.push(job.entry);
        await parts.ports.ack(job);
      }),
    );
    if (Math.min(...entries) <= this.readUpTo) throw new Error("the stream of the groups' backlogs was recreated");
    this.lastEntry = Math.max(this.lastEntry, ...entries);
    this.changed();
    return jobs.filter(({ entry }) => entry === undefined);
  }

  private async read(fetch: () => Promise<PartitionJob | undefined>, handBacks: number): Promise<Taken | undefined> {
    const { parts } = this;
    const { reads } = parts.ports.limits;
    let reserved = parts.isStopped ? 0 : reads.tryReserve() || (await reads.reserve(parts));
    if (reserved === 0) throw new ReadCancelled();
    let job: PartitionJob | undefined;
    try {
      job = await fetch();
    } finally {
      if (job) reserved = reads.resize(reserved, job.size);
      else reads.release(reserved);
    }
    return job && { job, handBacks, release: () => reads.release(reserved) };
  }

  private weigh(change: number): void {
    this.weight += change;
    this.parts.ports.limits.keys.retry.add(change);
  }
}
