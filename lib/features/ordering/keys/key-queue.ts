import type { DeadLetterReason, Outcome } from '../../../core/delivery/delivery.js';
import { allEnded } from '../../../util/all-ended.js';
import { pauseAfter } from '../../../util/clock.js';
import { firstIndex } from '../../../util/first-index.js';
import { show } from '../../../util/text.js';
import { Backlog, type BacklogParts } from './backlog.js';
import type { CatchUp } from './catch-up.js';
import { gapError } from './gap-error.js';
import type { BlockedKey, Gap, Job, KeyQueuePorts } from './key-queue-ports.js';
import { KeyWait } from './key-wait.js';

/** How many jobs move to the backlog together. */
const MOVE_BATCH = 64;
/** The wait of a key that has no room to run its backlog. It normally leaves memory at once. */
const WAIT_FOR_ROOM = 1000;
const REPEAT: Outcome = Object.freeze({ kind: 'ack', duplicate: true });

/** What the queues of one partition share. */
export interface KeyQueueParts<J extends Job> extends BacklogParts<J> {
  readonly ports: KeyQueuePorts<J>;
  readonly catchUp: CatchUp;
  /**
   * True until every message that an earlier owner left unsettled has reached its queue. No backlog runs meanwhile: such
   * a message may be a copy of an entry, and would run again if it came after that entry had run.
   */
  readonly isRecovering: boolean;
  /** Is called when a queue's wait has ended. */
  woke(queue: KeyQueue<J>): void;
  /** Counts a key that a message brought into memory. Returns false if the limit has no room for it. */
  takeRoom(queue: KeyQueue<J>): boolean;
}

/**
 * Runs one key's messages one at a time and in order.
 *
 * The older jobs are in the durable backlog, if the key is blocked, and the newer ones are in memory. A job starts only
 * when the one before is permanently settled, so that after a crash only the last job can run again.
 */
export class KeyQueue<J extends Job> {
  blockedKey: BlockedKey | undefined = undefined;
  /** Set while the key waits for a retry or a missing version. `run` ends meanwhile, so that waiting costs little. */
  wait: KeyWait | undefined = undefined;
  /** What a waiting key was told to do: move its jobs to the backlog, and with `leave` also prepare to be dropped. */
  private task: 'move' | 'leave' | 'left' | undefined = undefined;
  /** The jobs in memory, sorted by `order`, without the current job. */
  private readonly queue: J[] = [];
  private current: J | undefined = undefined;
  private stored: Backlog<J> | undefined = undefined;
  private expected: number | undefined = undefined;
  private positionRevision = 0;
  /** The latest gap, and whether its wait is over. */
  private gap: (Gap & { isOver?: boolean }) | undefined = undefined;
  /** The order of the job that is being retried, and how many times in a row it was handed back. */
  private retry: { readonly order: number; readonly handBacks: number } | undefined = undefined;
  /** True if this queue has finished the job before the next one, so that no worker can have tried the next one. */
  private hasFinishedJob = false;
  private hasFailed = false;
  /** True if the backlog may run while the partition is still recovering. */
  private hasRecovered = false;
  /** The revision of the key's latest record, even if that has been removed. */
  private revision = 0;

  constructor(
    readonly key: string,
    private readonly parts: KeyQueueParts<J>,
    /** True if the key may be blocked on the server. */
    private needsLookUp: boolean,
  ) {}

  /** How many of the consumer's unsettled messages this key holds. */
  get held(): number {
    return this.queue.length + (this.current && this.current.entry === undefined ? 1 : 0);
  }

  get heldBytes(): number {
    return this.queue.reduce((sum, { size }) => sum + size, this.current?.size ?? 0);
  }

  /** About how many bytes of the key's state vary in size. */
  get stateBytes(): number {
    return 2 * this.key.length + (this.stored?.indexBytes ?? 0);
  }

  get isEmpty(): boolean {
    return !this.blockedKey && !this.current && this.queue.length === 0;
  }

  get isParked(): boolean {
    return this.blockedKey?.state === 'parked';
  }

  /** True if all of the key's state is on the server, after `leave`. */
  get hasLeft(): boolean {
    return this.task === 'left';
  }

  get hasWork(): boolean {
    if (this.parts.isStopped || this.hasFailed) return false;
    if (this.wait) return this.task === 'left' ? this.queue.length > 0 : this.task !== undefined;
    return this.queue.length > 0 || this.current !== undefined || (this.blockedKey !== undefined && !this.isHalted);
  }

  add(job: J): void {
    const { queue } = this;
    if (queue.length === 0 || queue[queue.length - 1]!.order <= job.order) queue.push(job);
    else queue.splice(this.placeAfter(job.order), 0, job);
    if (this.wait?.isForVersion && job.order === this.expected) this.wake();
  }

  /** Takes a record that was read from the server, which an operator may have changed. */
  update(blockedKey: BlockedKey): void {
    this.adopt(blockedKey);
    this.needsLookUp = false;
  }

  /** Makes a waiting key move its jobs to the backlog. */
  moveOut(): void {
    this.task ??= 'move';
  }

  /** Makes a waiting key put all of its state on the server. Its wait goes on when it is loaded again. */
  leave(): void {
    this.task = 'leave';
  }

  /** A key that is leaving memory goes on with that, unless the server has no room for it. */
  waitEnded(): void {
    if (this.task !== 'leave' && this.task !== 'left') this.wake();
  }

  /** Ends any wait, and hands back the jobs in memory. Call it only after `run` has ended. */
  close(): void {
    this.wait?.cancel();
    for (const job of [...(this.current ? [this.current] : []), ...this.queue.splice(0)]) {
      if (job.entry === undefined) this.parts.ports.handBack(job);
    }
    this.current = undefined;
  }

  /** Runs jobs until there is nothing to do but wait. Only one call may be in progress. */
  async run(): Promise<void> {
    try {
      while (this.hasWork) {
        if (this.needsLookUp) await this.lookUp();
        else if (this.wait) await this.doTask();
        else if (this.isHalted) await this.moveAllToBacklog();
        else {
          if (this.parts.isVersioned) this.current ??= await this.nextVersion();
          else this.current ??= this.blockedKey ? await this.nextOfBacklog() : this.queue.shift();
          if (this.current && !this.parts.isStopped) await this.process(this.current);
        }
      }
    } catch (error) {
      this.hasFailed = true;
      throw error;
    } finally {
      this.stored?.release();
      if (this.stored) await this.stored.removing;
    }
  }

  /** True if the key's backlog must not run, so that new jobs can only join it. */
  private get isHalted(): boolean {
    if (!this.blockedKey || this.current) return false;
    return this.isParked || (this.parts.isRecovering && !this.hasRecovered);
  }

  /** A key waits for room on the server only while it cannot run, because running its backlog is what makes room. */
  private givesUp(): boolean {
    return this.parts.isStopped || (this.wait ? this.wait.isOver : !this.isParked);
  }

  private wake(): void {
    if (this.wait!.isForVersion) this.gap!.isOver = this.wait!.isOver;
    this.wait!.cancel();
    this.wait = undefined;
    this.task = undefined;
    this.parts.woke(this);
  }

  private get backlog(): Backlog<J> {
    return (this.stored ??= new Backlog(this.key, this.parts, false));
  }

  /** Takes the key's record, unless the queue already has a newer revision: reads and writes can finish out of order. */
  private adopt(blockedKey: BlockedKey): void {
    if (blockedKey.revision <= this.revision) return;
    this.blockedKey = blockedKey;
    this.revision = blockedKey.revision;
  }

  private async lookUp(): Promise<void> {
    const blockedKey = await this.parts.store.readBlockedKey(this.key);
    if (blockedKey) this.adopt(blockedKey);
    this.needsLookUp = false;
  }

  private async process(job: J): Promise<void> {
    if (job.corrupt) return this.park(job.order, 'undecodable', job.corrupt);
    const { key } = this;
    const { ports } = this.parts;
    if (job.entry !== undefined) {
      job.hasRun ||= this.retry?.order === job.order;
      job.isUntried = this.hasFinishedJob;
      job.isInherited = !this.hasFinishedJob && this.blockedKey!.isInherited === true;
    }
    const outcome = await ports.attempt(key, job);
    if (outcome.kind === 'retry') return this.waitForRetry(job, outcome);
    if (outcome.kind === 'terminate') {
      if (ports.policy.onExhausted === 'park') return this.park(job.order, outcome.reason, outcome.error);
      await ports.deadLetter(job, outcome);
    }
    const advancing = ports.policy.versioned && this.advanceTo(job.order + 1);
    if (job.entry !== undefined) await this.backlog.remove(job, advancing);
    else if (advancing) await advancing;
    this.current = undefined;
    this.retry = undefined;
    this.hasFinishedJob = true;
    if (job.entry === undefined) await ports.ack(job);
    ports.report(key, job, outcome);
  }

  private waitForRetry(job: J, outcome: Outcome & { kind: 'retry' }): void {
    const { ports } = this.parts;
    if (outcome.error) ports.report(this.key, job, outcome);
    // A hand-back needs a backoff here, because it uses no attempt and has no round trip to the server to slow it.
    const handBacks = outcome.error ? 0 : (this.retry?.handBacks ?? 0) + 1;
    const delay = outcome.error ? outcome.delay : Math.max(outcome.delay, pauseAfter(handBacks));
    this.retry = { order: job.order, handBacks };
    this.hasFinishedJob = false;
    ports.forgetAttempt(job);
    if (delay <= 0) return;
    if (job.entry !== undefined) this.current = undefined;
    this.wait = new KeyWait(ports.retryClock?.(job) ?? ports.clock, delay, undefined, this);
  }

  private async nextOfBacklog(): Promise<J | undefined> {
    const job = await this.backlog.first();
    if (!job) await this.unblock();
    // The job is also in memory if an earlier owner added it to the backlog and crashed before its ack.
    else if (this.queue[0]?.order === job.order && !job.corrupt) await this.parts.ports.ack(this.queue.shift()!);
    return job;
  }

  /** Returns the expected version's job, or else takes one step towards it. */
  private async nextVersion(): Promise<J | undefined> {
    const { queue } = this;
    const expected = await this.expectedVersion();
    if (queue[0] && queue[0].order < expected) return this.dropRepeat();
    // A stored job goes before a repeat of its version, because the attempts are counted for the stored one.
    if (queue[0]?.order === expected && !this.stored?.has(expected)) return queue.shift();
    // A key that holds no message is not limited by the prefetch, so it must fit in the limit on keys.
    if (queue.length === 0 && !this.parts.takeRoom(this)) {
      this.wait = new KeyWait(this.parts.ports.clock, WAIT_FOR_ROOM, undefined, this);
      return undefined;
    }
    if (this.blockedKey && !this.isGapOver(expected)) {
      const stored = await this.backlog.find(expected);
      if (stored) return stored;
      // A key that left memory during this gap is known to have a backlog.
      const hasBacklog = this.blockedKey.gap?.version === expected || (await this.backlog.hasFrom(expected));
      if (!hasBacklog) return this.unblock();
    }
    if (this.isGapOver(expected)) return this.endGap(expected);
    if (!queue[0] || queue[0].order > expected) {
      const { clock } = this.parts.ports;
      this.wait = new KeyWait(clock, this.gapEndsAt(expected) - clock.now(), this.parts.catchUp, this);
    }
    return undefined;
  }

  private async expectedVersion(): Promise<number> {
    const { store, ports } = this.parts;
    if (this.expected === undefined) {
      const { next, revision } = await store.readPosition(this.key);
      this.expected = next ?? ports.policy.versioned!.first;
      this.positionRevision = revision;
    }
    this.expected = Math.max(this.expected, this.blockedKey?.next ?? 0);
    return this.expected;
  }

  private async dropRepeat(): Promise<undefined> {
    const repeat = this.queue.shift()!;
    await this.parts.ports.ack(repeat);
    this.parts.ports.report(this.key, repeat, REPEAT);
  }

  private acceptsGap(version: number): boolean {
    return this.blockedKey?.acceptsGap === true && this.blockedKey.next === version;
  }

  /** Returns when the wait for that version times out. The first call starts the timeout. */
  private gapEndsAt(version: number): number {
    const { clock, policy } = this.parts.ports;
    if (this.gap?.version !== version) {
      const recorded = this.blockedKey?.gap;
      this.gap = { version, since: recorded?.version === version ? recorded.since : clock.now() };
    }
    return this.gap.since + (this.acceptsGap(version) ? 0 : policy.versioned!.gapTimeout);
  }

  private isGapOver(version: number): boolean {
    if (this.gap?.version !== version && this.blockedKey?.gap?.version !== version) return false;
    return this.parts.catchUp.hasPassed(this.gapEndsAt(version)) || this.gap!.isOver === true;
  }

  /** Skips the missing versions or parks the key, unless the expected version turns out to be there. */
  private async endGap(expected: number): Promise<J | undefined> {
    const { ports } = this.parts;
    const stored = this.blockedKey ? await this.backlog.lowestFrom(expected) : Infinity;
    if (stored === expected) return this.backlog.find(expected);
    const next = Math.min(stored, this.queue[0]?.order ?? Infinity);
    if (next <= expected || this.parts.isStopped) return undefined;
    if (next === Infinity) return (await this.backlog.hasFrom(expected)) ? undefined : this.unblock();
    if (!this.acceptsGap(expected)) {
      const error = gapError(this.key, expected, next, ports.policy.versioned!);
      ports.reportGap(error);
      if (ports.policy.versioned!.onGap === 'park') return this.park(next, 'gap', error);
    }
    this.hasFinishedJob = true;
    await this.advanceTo(next);
    return undefined;
  }

  private async advanceTo(version: number): Promise<void> {
    this.expected = version;
    this.positionRevision = await this.parts.store.writePosition(this.key, version, this.positionRevision);
  }

  private async park(order: number, reason: DeadLetterReason, error: Error): Promise<undefined> {
    const { store, ports } = this.parts;
    const failed = this.current;
    await this.stored?.removing;
    const parking = { order, next: this.expected, reason, error };
    const record = await store.park(this.key, parking, failed, () => this.parts.isStopped);
    if (!record) return;
    this.adopt(record);
    await this.moveCurrentToBacklog();
    this.gap = undefined;
    this.retry = undefined;
    this.hasFinishedJob = false;
    this.forgetBacklog();
    if (failed) ports.report(this.key, failed, { kind: 'terminate', reason, error });
  }

  private async doTask(): Promise<void> {
    const { task } = this;
    const hasMoved = await this.moveOutFor(task);
    if (!this.wait) return;
    if (hasMoved) this.task = task === 'move' ? undefined : 'left';
    else if (this.wait.isOver) this.wake();
  }

  /** Blocks the key and moves its jobs to the backlog. Returns false if it gave up. */
  private async moveOutFor(task: KeyQueue<J>['task']): Promise<boolean> {
    this.stored?.release();
    if (!this.blockedKey) this.stored = new Backlog(this.key, this.parts, true);
    if (!this.blockedKey || task === 'leave') {
      const { next, acceptsGap } = this.blockedKey ?? {};
      const gap = this.wait!.isForVersion ? { version: this.gap!.version, since: this.gap!.since } : undefined;
      const record = await this.parts.store.block(this.key, { next, acceptsGap, gap }, () => this.givesUp());
      if (!record) return false;
      this.adopt(record);
    }
    return (await this.moveCurrentToBacklog()) && this.moveAllToBacklog();
  }

  /** Returns false if it gave up. The job is then back in the queue, ahead of any repeat of its version. */
  private async moveCurrentToBacklog(): Promise<boolean> {
    const { current: job, queue } = this;
    const hasMoved = !job || job.entry !== undefined || (await this.moveToBacklog([job])).length > 0;
    if (!hasMoved) queue.splice(this.placeAfter(job.order - 1), 0, job);
    this.current = undefined;
    return hasMoved;
  }

  /** Moves the queued jobs to the backlog, for as long as the key waits or is halted. Returns false if it gave up. */
  private async moveAllToBacklog(): Promise<boolean> {
    const { key, queue, isParked } = this;
    const { ports } = this.parts;
    const expected = ports.policy.versioned ? await this.expectedVersion() : 0;
    const outcome: Outcome | undefined = isParked
      ? { kind: 'terminate', reason: 'parked', error: new Error(`The key ${show(key)} is parked`) }
      : undefined;
    let gaveUp = false;
    while (!gaveUp && queue.length > 0 && (this.wait || this.isHalted) && !this.parts.isStopped) {
      if (queue[0]!.order < expected) await this.dropRepeat();
      else {
        const jobs = queue.slice(0, MOVE_BATCH);
        const moved = await this.moveToBacklog(jobs);
        for (const job of moved) queue.splice(queue.indexOf(job), 1);
        for (const job of moved) ports.report(key, job, outcome);
        gaveUp = moved.length < jobs.length;
      }
    }
    // The backlog lacks a delivered job, so it has no later one either, and a late version is dropped as a repeat. To wait
    // for the partition could deadlock, because its other messages may need the bytes of this key's jobs.
    this.hasRecovered ||= gaveUp;
    if (isParked) this.forgetBacklog();
    return !gaveUp;
  }

  /**
   * Appends the jobs and acks them, and returns those that it did not give up. The acks are awaited, because otherwise a
   * job could run from the backlog and be redelivered after a crash.
   */
  private async moveToBacklog(jobs: readonly J[]): Promise<J[]> {
    const { backlog, parts } = this;
    const append = (job: J): Promise<boolean> => backlog.append(job, () => this.givesUp());
    let appended = Promise.resolve(true);
    await allEnded(
      jobs.map((job, index) => {
        // Without versions, the entries' order is the jobs' order, which a failed and repeated write must not change.
        const mustFollow = !parts.isVersioned || jobs[index - 1]?.order === job.order;
        appended = mustFollow ? appended.then((isStored) => isStored && append(job)) : append(job);
        return appended.then((isStored) => (isStored ? parts.ports.ack(job) : undefined));
      }),
    );
    return jobs.filter(({ entry }) => entry !== undefined);
  }

  private async unblock(): Promise<undefined> {
    const blockedKey = this.blockedKey!;
    if (blockedKey.next !== undefined && blockedKey.next === this.expected) await this.advanceTo(blockedKey.next);
    await this.parts.store.unblock(blockedKey);
    this.blockedKey = undefined;
    this.forgetBacklog();
  }

  private forgetBacklog(): undefined {
    this.stored?.release();
    this.stored = undefined;
  }

  private placeAfter(order: number): number {
    return firstIndex(this.queue, (job) => job.order > order);
  }
}
