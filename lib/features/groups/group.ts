import type { Outcome } from '../../core/delivery/delivery.js';
import type { HeldMessage } from '../../core/delivery/held-message.js';
import { MessageState } from '../../core/delivery/message-state.js';
import type { PartitionJob } from '../ordering/job-runner.js';
import type { BlockedKey } from '../ordering/keys/key-queue-ports.js';
import { allowanceOf, REVIEW_INTERVAL } from './allowance.js';
import { type BacklogParts, GroupBacklog } from './group-backlog.js';
import type { GroupRate } from './group-rate.js';
import { type Redrive, runDelivered, runRedriven, runStored } from './runs.js';
import type { Turns, TurnTaker } from './turns.js';

/** How many jobs move to the backlog together. */
const MOVE_BATCH = 128;
const IS_CHARGED = new MessageState<boolean>('charged to its group');

/** What the groups of one partition share. */
export interface GroupParts extends BacklogParts {
  readonly turns: Turns;
  /** How many jobs of one group may run at once. */
  readonly concurrency: number;
  readonly isPaused: boolean;
  /** True until every message that an earlier owner left unsettled has reached its group. */
  readonly isRecovering: boolean;
  readonly loadRate: ((key: string) => Promise<GroupRate>) | undefined;
  /** Runs a group's work in the background. The partition waits for it when it stops, and restarts if it fails. */
  track(group: Group, work: Promise<void>): void;
}

/**
 * Runs one key's messages, several at a time and in no promised order. A message that would wait long, for the group's
 * limits, for its turn or for a retry, moves to the backlog. So it holds up no other group.
 */
export class Group implements TurnTaker {
  isInLine = false;
  /** How many of its tasks are in progress. `GroupParts.track` counts them. */
  tasks = 0;
  backlog: GroupBacklog | undefined = undefined;
  /** The delivered jobs that have not started, oldest first. */
  private readonly queue: PartitionJob[] = [];
  /** The delivered jobs that have failed, and move to the backlog next. */
  private failed: PartitionJob[] | undefined = undefined;
  private redrives: Redrive[] | undefined = undefined;
  /** The delivered jobs that an earlier owner may have put in the backlog too, until they are looked up there. */
  private inherited: PartitionJob[] | undefined = undefined;
  /** How many inherited jobs are neither queued nor acked yet. */
  private unmerged = 0;
  private running = 0;
  private rate: GroupRate | undefined = undefined;
  private cancelRateWait: (() => void) | undefined = undefined;
  /** The one task at a time that changes what the group has on the server. */
  private task: 'load' | 'move' | 'end' | undefined = undefined;
  /** How many jobs may stay in the queue. */
  private allowance = Infinity;
  private startsSinceReview = 0;
  private hasMovedSinceReview = false;
  private waitedAtReview = false;

  constructor(
    readonly key: string,
    readonly parts: GroupParts,
  ) {}

  get isEmpty(): boolean {
    return this.tasks === 0 && this.queue.length === 0 && !this.backlog && !this.redrives?.length;
  }

  get canStart(): boolean {
    return !this.parts.isStopped && this.task !== 'load' && this.hasDueJob && !this.isLimited;
  }

  /** Reads what the server knows of the group. `record` is `'unknown'` if the group may have a backlog. */
  load(record: BlockedKey | 'unknown' | undefined): void {
    const { loadRate, ports, concurrency } = this.parts;
    if (!record && !loadRate) return;
    this.begin('load', async () => {
      const found = record === 'unknown' ? await ports.store.readBlockedKey(this.key) : record;
      if (found) await this.ownBacklog().adopt(found, concurrency);
      this.rate = await loadRate?.(this.key);
    });
  }

  add(job: PartitionJob): void {
    if (this.parts.isRecovering && (this.backlog || this.task === 'load')) {
      (this.inherited ??= []).push(job);
      this.unmerged++;
    } else this.queue.push(job);
    this.proceed();
  }

  runRedriven(job: PartitionJob): Promise<Outcome | undefined> {
    return new Promise((resolve) => {
      (this.redrives ??= []).push({ job, resolve });
      this.proceed();
    });
  }

  /** Starts whatever the group can do now. It must be called after every change that could allow something. */
  proceed(): void {
    if (this.parts.isStopped || this.task === 'load') return;
    if (this.inherited) for (const job of this.inherited.splice(0)) this.parts.track(this, this.merge(job));
    // The timer is set before the offer. Otherwise a limit that opens between the two would get neither.
    if (this.rate && this.hasDueJob) this.waitForRate(this.rate.opensIn);
    this.parts.turns.offer(this);
    if (this.task) return;
    if (this.failed?.length || this.queue.length > this.allowance) this.begin('move', () => this.move());
    else if (this.tasks === 0 && this.mergedBacklog?.seemsEmpty) this.begin('end', () => this.endBacklog());
  }

  start(): void {
    const redrive = this.redrives?.shift();
    const job = redrive?.job ?? (this.mergedBacklog?.canTake ? undefined : this.queue.shift());
    this.running++;
    this.rate?.reserve();
    if (job) this.startsSinceReview++;
    if (redrive) this.parts.track(this, runRedriven(this, redrive));
    else this.parts.track(this, job ? runDelivered(this, job) : runStored(this, this.backlog!));
  }

  /** Moves a delivered job to the backlog, where it waits for its retry. */
  setAside(job: PartitionJob): void {
    (this.failed ??= []).push(job);
  }

  endTurn(run: HeldMessage | undefined): void {
    this.running--;
    if (this.rate && !(run && IS_CHARGED.get(run))) this.rate.release();
    this.proceed();
    this.parts.turns.release();
  }

  /** Counts a start against the rate limit, just before the handler runs. */
  async charge(held: HeldMessage, next: () => Promise<Outcome>): Promise<Outcome> {
    await this.rate!.charge();
    IS_CHARGED.set(held, true);
    this.proceed();
    return next();
  }

  /** Decides how many jobs may stay in memory. Returns true if it needs another review. */
  review(seconds: number, handlerRate: number): boolean {
    const rate = this.startsSinceReview / seconds;
    const waits = this.queue.length + this.unmerged > 0 || this.hasMovedSinceReview;
    const isLimited = this.isLimited || this.backlog?.hasTooManyRetries === true;
    this.startsSinceReview = 0;
    this.hasMovedSinceReview = false;
    // A group is judged only after a whole interval, because it has had no time to show its pace before.
    this.allowance =
      waits && this.waitedAtReview
        ? allowanceOf({ rate, handlerRate, isLimited, isBehind: this.backlog?.hasUnread === true })
        : Infinity;
    this.waitedAtReview = waits;
    if (waits) this.proceed();
    return waits;
  }

  /** Hands back the jobs in memory. Call it only when no task is in progress. */
  close(): void {
    this.cancelRateWait?.();
    this.backlog?.close();
    for (const jobs of [this.inherited, this.queue, this.failed]) {
      for (const job of jobs?.splice(0) ?? []) this.parts.ports.handBack(job);
    }
    for (const { resolve } of this.redrives?.splice(0) ?? []) resolve(undefined);
  }

  private get hasDueJob(): boolean {
    if (this.queue.length > 0 && !this.backlog?.hasTooManyRetries) return true;
    return !!this.redrives?.length || !!this.mergedBacklog?.canTake;
  }

  private get isLimited(): boolean {
    const { concurrency, isPaused } = this.parts;
    return this.running >= concurrency || isPaused || (this.rate !== undefined && this.rate.opensIn > 0);
  }

  /** Is `undefined` while an entry of the backlog may also be a delivered job, which would then run twice. */
  private get mergedBacklog(): GroupBacklog | undefined {
    return this.parts.isRecovering || this.unmerged > 0 ? undefined : this.backlog;
  }

  private ownBacklog(): GroupBacklog {
    return (this.backlog ??= new GroupBacklog(this.key, this.parts, () => this.proceed()));
  }

  private waitForRate(opensIn: number): void {
    if (opensIn === 0 || opensIn === Infinity) return;
    if (opensIn > REVIEW_INTERVAL) this.allowance = 0;
    this.cancelRateWait ??= this.parts.ports.clock.after(opensIn, () => {
      this.cancelRateWait = undefined;
      this.proceed();
    });
  }

  private begin(task: NonNullable<Group['task']>, work: () => Promise<void>): void {
    this.task = task;
    // The work begins a moment later, so that the jobs of one delivery move together.
    const ended = Promise.resolve().then(work);
    this.parts.track(
      this,
      ended.then(() => (this.task = undefined)),
    );
  }

  /** Queues an inherited job, unless it is in the backlog. This writes nothing, as the backlog may be full. */
  private async merge(job: PartitionJob): Promise<void> {
    const { ports } = this.parts;
    try {
      if (await this.backlog?.ackIfStored(job)) ports.report(this.key, job);
      else this.queue.push(job);
    } catch (error) {
      ports.handBack(job);
      throw error;
    }
    this.unmerged--;
  }

  private async move(): Promise<void> {
    const { ports } = this.parts;
    const waiting = this.queue.splice(0, Math.min(this.queue.length - this.allowance, MOVE_BATCH));
    const jobs = [...(this.failed?.splice(0, MOVE_BATCH) ?? []), ...waiting];
    if (jobs.length === 0) return;
    this.hasMovedSinceReview ||= waiting.length > 0;
    await this.ownBacklog().add(jobs);
    for (const job of waiting) ports.report(this.key, job);
  }

  private async endBacklog(): Promise<void> {
    if (!(await this.backlog!.end())) return;
    this.backlog!.close();
    this.backlog = undefined;
  }
}
