import type { DeadLetterReason, Outcome } from '../../../core/delivery/delivery.js';
import { pauseAfter } from '../../../util/clock.js';
import { formatDuration } from '../../../util/duration.js';
import { show } from '../../../util/text.js';
import type { Job, KeyQueuePorts, BlockedKey } from './key-queue-ports.js';

/** During a wait longer than this, a key keeps no messages in the ack window. */
const LONG_WAIT = 60_000;
const CATCH_UP_CHECK = 250;
const REPEAT: Outcome = Object.freeze({ kind: 'ack', duplicate: true });

/**
 * Runs one key's messages one at a time and in order.
 *
 * The older jobs are in the durable backlog, if the key is blocked, and the newer ones are in memory. A job starts only
 * when the one before is permanently settled, so that after a crash only the last job can run again.
 */
export class KeyQueue<J extends Job> {
  blockedKey: BlockedKey | undefined = undefined;
  /** True while the key waits for a retry or a missing version. */
  isWaiting = false;
  /** The jobs in memory, sorted by `order`, without the current job. */
  private readonly queue: J[] = [];
  private current: J | undefined = undefined;
  private expected: number | undefined = undefined;
  private expectedHasArrived = false;
  private stopped = false;
  private wake: (() => void) | undefined = undefined;

  constructor(
    readonly key: string,
    private readonly ports: KeyQueuePorts<J>,
    /** Returns true if all waiting keys together hold too much of the ack window. */
    private readonly isCrowded: () => boolean,
  ) {}

  /** How many of the consumer's unsettled messages this key holds. */
  get held(): number {
    return this.queue.length + (this.current && this.current.entry === undefined ? 1 : 0);
  }

  get isEmpty(): boolean {
    return !this.blockedKey && !this.current && this.queue.length === 0;
  }

  get hasWork(): boolean {
    return !this.stopped && (this.queue.length > 0 || this.blockedKey?.state === 'waiting');
  }

  add(job: J): void {
    let index = this.queue.length;
    while (index > 0 && this.queue[index - 1]!.order > job.order) index--;
    if (index === this.queue.length) this.queue.push(job);
    else this.queue.splice(index, 0, job);
    if (job.order === this.expected) this.expectedHasArrived = true;
    this.wake?.();
  }

  /**
   * Takes the key's record, unless the queue already has a newer revision: reads and writes can finish out of order.
   */
  adoptBlockedKey(blockedKey: BlockedKey): void {
    if (blockedKey.revision > (this.blockedKey?.revision ?? 0)) this.blockedKey = blockedKey;
  }

  /** Ends `run` after its current step. */
  stop(): void {
    this.stopped = true;
    this.wake?.();
  }

  /** Hands back the jobs in memory. Call it only after `run` has ended. */
  handBackAll(): void {
    for (const job of this.takeAll()) this.ports.handBack(job);
  }

  /** Runs jobs until there is nothing left to do. Only one call may be in progress. */
  async run(): Promise<void> {
    while (this.hasWork) {
      if (this.blockedKey?.state === 'parked') await this.moveAllToBacklog();
      else {
        if (this.ports.policy.versioned) this.current = await this.nextVersion();
        else if (this.blockedKey) this.current = await this.nextOfBacklog();
        else this.current = this.queue.shift();
        if (this.current) await this.process(this.current);
      }
    }
  }

  private async process(job: J): Promise<void> {
    if (job.corrupt) return this.park(job.order, 'undecodable', job.corrupt);
    const { ports, key } = this;
    let outcome: Outcome;
    let handBacks = 0;
    do {
      if (this.stopped) return;
      outcome = await ports.attempt(key, job);
      if (outcome.kind !== 'retry') break;
      if (outcome.error) ports.report(key, job, outcome);
      // A hand-back needs a backoff here, because it uses no attempt and has no round trip to the server to slow it.
      handBacks = outcome.error ? 0 : handBacks + 1;
      await this.wait(outcome.error ? outcome.delay : Math.max(outcome.delay, pauseAfter(handBacks)));
    } while (outcome.kind === 'retry');

    if (outcome.kind === 'terminate') {
      if (ports.policy.onExhausted === 'park') return this.park(job.order, outcome.reason, outcome.error);
      await ports.deadLetter(job, outcome);
    }
    if (ports.policy.versioned) await this.advanceTo(job.order + 1);
    this.current = undefined;
    await this.settle(job);
    ports.report(key, job, outcome);
  }

  private settle(job: J): Promise<void> {
    return job.entry === undefined ? this.ports.ack(job) : this.ports.store.remove(job);
  }

  private async nextOfBacklog(): Promise<J | undefined> {
    const job = await this.ports.store.after(this.key, 0);
    if (!job) await this.unblock();
    // The job is also in memory if an earlier owner added it to the backlog and crashed before its ack.
    else if (this.queue[0]?.order === job.order) await this.ports.ack(this.queue.shift()!);
    return job;
  }

  private async nextVersion(): Promise<J | undefined> {
    const { ports, key, queue } = this;
    const expected = await this.expectedVersion();
    this.expectedHasArrived = false;
    if (queue[0] && queue[0].order < expected) return this.dropRepeat();
    if (queue[0]?.order === expected) return queue.shift();
    const stored = this.blockedKey && (await ports.store.find(key, expected));
    if (stored) return stored;
    const lowestStored = this.blockedKey ? await this.lowestInBacklog(expected) : Infinity;
    if (this.blockedKey && lowestStored === Infinity) {
      await this.unblock();
      return undefined;
    }
    const lowest = Math.min(lowestStored, queue[0]?.order ?? Infinity);
    if (lowest > expected) await this.handleGap(expected);
    return undefined;
  }

  private async expectedVersion(): Promise<number> {
    this.expected ??= (await this.ports.store.readPosition(this.key)) ?? this.ports.policy.versioned!.first;
    this.expected = Math.max(this.expected, this.blockedKey?.next ?? 0);
    return this.expected;
  }

  private async dropRepeat(): Promise<undefined> {
    const repeat = this.queue.shift()!;
    await this.ports.ack(repeat);
    this.ports.report(this.key, repeat, REPEAT);
  }

  private async lowestInBacklog(expected: number): Promise<number> {
    let lowest = Infinity;
    for (
      let job = await this.ports.store.after(this.key, 0);
      job;
      job = await this.ports.store.after(this.key, job.entry!)
    ) {
      if (job.order < expected) await this.ports.store.remove(job);
      else lowest = Math.min(lowest, job.order);
    }
    return lowest;
  }

  private async handleGap(expected: number): Promise<void> {
    const { gapTimeout, onGap } = this.ports.policy.versioned!;
    const isOver = (): boolean => this.expectedHasArrived || this.stopped;
    const isAccepted = this.blockedKey?.acceptsGap === true && this.blockedKey.next === expected;
    if (!isAccepted) await this.wait(gapTimeout, isOver);
    // The missing version may already be in the partition, behind many messages of other keys.
    const hasCaughtUp = isOver() ? isOver : await this.ports.catchUpCheck();
    while (!isOver() && !hasCaughtUp()) await this.wait(CATCH_UP_CHECK, isOver);
    const stored = this.blockedKey && !isOver() ? await this.lowestInBacklog(expected) : Infinity;
    if (isOver()) return;

    const next = Math.min(stored, this.queue.find(({ order }) => order > expected)?.order ?? Infinity);
    if (isAccepted) return this.advanceTo(next);
    const missing = next - 1 > expected ? `Versions ${expected} to ${next - 1}` : `Version ${expected}`;
    const consequence = onGap === 'park' ? 'the key is parked' : `the key continues at version ${next}`;
    const error = new Error(
      `${missing} of the key ${show(this.key)} did not arrive within ${formatDuration(gapTimeout)}, so ${consequence}`,
    );
    this.ports.reportGap(error);
    if (onGap === 'park') await this.park(next, 'gap', error);
    else await this.advanceTo(next);
  }

  private advanceTo(version: number): Promise<void> {
    this.expected = version;
    return this.ports.store.writePosition(this.key, version);
  }

  /** Waits without a concurrency slot. Jobs that pile up meanwhile move to the backlog, to free the ack window. */
  private async wait(millis: number, isOver = (): boolean => this.stopped): Promise<void> {
    let due = millis <= 0;
    const cancel = this.ports.clock.after(millis, () => {
      due = true;
      this.wake?.();
    });
    const limit = (): number => (millis > LONG_WAIT || this.isCrowded() ? 0 : this.ports.policy.maxHeld);
    this.isWaiting = true;
    this.ports.onWaiting();
    try {
      while (!due && !isOver()) {
        if (this.held > limit()) await this.moveAllToBacklog(() => due || isOver());
        else await new Promise<void>((resolve) => (this.wake = resolve));
      }
    } finally {
      cancel();
      this.isWaiting = false;
      this.wake = undefined;
    }
  }

  private async park(order: number, reason: DeadLetterReason, error: Error): Promise<void> {
    const failed = this.current;
    this.adoptBlockedKey(await this.ports.store.block(this.key, { order, next: this.expected, reason, error }, failed));
    if (!failed) return;
    if (failed.entry === undefined) await this.moveToBacklog(failed);
    this.current = undefined;
    this.ports.report(this.key, failed, { kind: 'terminate', reason, error });
  }

  /** Moves the jobs in memory to the backlog, in order. */
  private async moveAllToBacklog(isOver = (): boolean => this.stopped): Promise<void> {
    const { ports, key, queue } = this;
    if (!this.blockedKey) this.adoptBlockedKey(await ports.store.block(key));
    if (this.current && this.current.entry === undefined) await this.moveToBacklog(this.current);
    const expected = ports.policy.versioned ? await this.expectedVersion() : 0;
    while (queue.length > 0 && !isOver()) {
      const job = queue[0]!;
      if (job.order < expected) {
        await this.dropRepeat();
        continue;
      }
      await this.moveToBacklog(job);
      queue.splice(queue.indexOf(job), 1);
      const error = new Error(`The key ${show(key)} is parked`);
      ports.report(
        key,
        job,
        this.blockedKey?.state === 'parked' ? { kind: 'terminate', reason: 'parked', error } : undefined,
      );
    }
  }

  // The ack is awaited, because otherwise the job could run from the backlog and be redelivered after a crash.
  private async moveToBacklog(job: J): Promise<void> {
    job.entry = await this.ports.store.append(this.key, job);
    await this.ports.ack(job);
  }

  private async unblock(): Promise<void> {
    const blockedKey = this.blockedKey!;
    if (blockedKey.next !== undefined && blockedKey.next === this.expected) await this.advanceTo(blockedKey.next);
    await this.ports.store.unblock(blockedKey);
    this.blockedKey = undefined;
  }

  private takeAll(): J[] {
    const jobs = [...(this.current ? [this.current] : []), ...this.queue.splice(0)];
    this.current = undefined;
    return jobs.filter(({ entry }) => entry === undefined);
  }
}
