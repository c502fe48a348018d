import type { DeadLetterReason, Outcome } from '../../../core/delivery/delivery.js';
import { pauseAfter } from '../../../util/clock.js';
import { formatDuration } from '../../../util/duration.js';
import { show } from '../../../util/text.js';
import type { Job, KeyQueuePorts, BlockedKey } from './key-queue-ports.js';

/** Through a longer wait, a key holds nothing in the ack window. */
const LONG_WAIT = 60_000;
const CATCH_UP_CHECK = 250;
const REPEAT: Outcome = Object.freeze({ kind: 'ack', duplicate: true });

/**
 * Runs one key's messages one at a time and in order.
 *
 * Its jobs lie in two places: a durable backlog, if it has a mark, and after those, memory. It starts a job only when
 * the one before is settled for good, so that after a crash no job but the last can run again.
 */
export class KeyQueue<J extends Job> {
  mark: BlockedKey | undefined = undefined;
  /** It waits for a retry or a missing version. */
  isWaiting = false;
  /** By `order`, without the current job. */
  private readonly queue: J[] = [];
  private current: J | undefined = undefined;
  private expected: number | undefined = undefined;
  private expectedHasCome = false;
  private stopped = false;
  private wake: (() => void) | undefined = undefined;

  constructor(
    readonly key: string,
    private readonly ports: KeyQueuePorts<J>,
    /** Whether waiting keys hold too much of the ack window between them. */
    private readonly isCrowded: () => boolean,
  ) {}

  /** How many of the consumer's messages it holds. */
  get held(): number {
    return this.queue.length + (this.current && this.current.entry === undefined ? 1 : 0);
  }

  get isEmpty(): boolean {
    return !this.mark && !this.current && this.queue.length === 0;
  }

  get hasWork(): boolean {
    return !this.stopped && (this.queue.length > 0 || this.mark?.state === 'waiting');
  }

  add(job: J): void {
    let index = this.queue.length;
    while (index > 0 && this.queue[index - 1]!.order > job.order) index--;
    if (index === this.queue.length) this.queue.push(job);
    else this.queue.splice(index, 0, job);
    if (job.order === this.expected) this.expectedHasCome = true;
    this.wake?.();
  }

  /** The mark as it was read or written, which may be older than the one that it has. */
  adoptMark(mark: BlockedKey): void {
    if (mark.revision > (this.mark?.revision ?? 0)) this.mark = mark;
  }

  /** Ends `run` after the step that it is at. */
  stop(): void {
    this.stopped = true;
    this.wake?.();
  }

  /** Gives up what it holds. For after `run` has ended. */
  handBackAll(): void {
    for (const job of this.takeAll()) this.ports.handBack(job);
  }

  /** Works until there is nothing that it can do. Only one call may be under way. */
  async run(): Promise<void> {
    while (this.hasWork) {
      if (this.mark?.state === 'parked') await this.spill();
      else {
        const { versioned } = this.ports.policy;
        this.current = versioned
          ? await this.nextVersion()
          : this.mark
            ? await this.nextOfBacklog()
            : this.queue.shift();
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
      // A hand-back in place spends no attempt, and has no trip to the server to slow it down.
      handBacks = outcome.error ? 0 : handBacks + 1;
      await this.wait(outcome.error ? outcome.delay : Math.max(outcome.delay, pauseAfter(handBacks)));
    } while (outcome.kind === 'retry');

    if (outcome.kind === 'terminate') {
      if (ports.policy.onExhausted === 'park') return this.park(job.order, outcome.reason, outcome.error);
      await ports.deadLetter(job, outcome);
    }
    if (ports.policy.versioned) await this.moveTo(job.order + 1);
    this.current = undefined;
    await this.settle(job);
    ports.report(key, job, outcome);
  }

  private settle(job: J): Promise<void> {
    return job.entry === undefined ? this.ports.ack(job) : this.ports.store.remove(job);
  }

  private async nextOfBacklog(): Promise<J | undefined> {
    const job = await this.ports.store.after(this.key, 0);
    if (!job) await this.unmark();
    // An earlier owner put it in the backlog, and was lost before its ack.
    else if (this.queue[0]?.order === job.order) await this.ports.ack(this.queue.shift()!);
    return job;
  }

  private async nextVersion(): Promise<J | undefined> {
    const { ports, key, queue } = this;
    const expected = await this.expectedVersion();
    this.expectedHasCome = false;
    if (queue[0] && queue[0].order < expected) return this.dropRepeat();
    if (queue[0]?.order === expected) return queue.shift();
    const stored = this.mark && (await ports.store.find(key, expected));
    if (stored) return stored;
    const lowestStored = this.mark ? await this.lowestInBacklog(expected) : Infinity;
    if (this.mark && lowestStored === Infinity) {
      await this.unmark();
      return undefined;
    }
    const lowest = Math.min(lowestStored, queue[0]?.order ?? Infinity);
    if (lowest > expected) await this.bridgeGap(expected);
    return undefined;
  }

  private async expectedVersion(): Promise<number> {
    this.expected ??= (await this.ports.store.readPosition(this.key)) ?? this.ports.policy.versioned!.first;
    return (this.expected = Math.max(this.expected, this.mark?.next ?? 0));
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

  private async bridgeGap(expected: number): Promise<void> {
    const { gapTimeout, onGap } = this.ports.policy.versioned!;
    const isOver = (): boolean => this.expectedHasCome || this.stopped;
    const isAccepted = this.mark?.acceptsGap === true && this.mark.next === expected;
    if (!isAccepted) await this.wait(gapTimeout, isOver);
    // The missing version may be in the partition already, behind a backlog of other keys.
    const hasCaughtUp = isOver() ? isOver : await this.ports.horizon();
    while (!isOver() && !hasCaughtUp()) await this.wait(CATCH_UP_CHECK, isOver);
    const stored = this.mark && !isOver() ? await this.lowestInBacklog(expected) : Infinity;
    if (isOver()) return;

    const next = Math.min(stored, this.queue.find(({ order }) => order > expected)?.order ?? Infinity);
    if (isAccepted) return this.moveTo(next);
    const missing = next - 1 > expected ? `Versions ${expected} to ${next - 1}` : `Version ${expected}`;
    const fate = onGap === 'park' ? 'the key is parked' : `it goes on at ${next}`;
    const error = new Error(
      `${missing} of the key ${show(this.key)} did not come within ${formatDuration(gapTimeout)}, so ${fate}`,
    );
    this.ports.reportGap(error);
    if (onGap === 'park') await this.park(next, 'gap', error);
    else await this.moveTo(next);
  }

  private moveTo(version: number): Promise<void> {
    return this.ports.store.writePosition(this.key, (this.expected = version));
  }

  /** Takes no concurrency slot, and moves what piles up meanwhile out of the ack window. */
  private async wait(millis: number, isOver = (): boolean => this.stopped): Promise<void> {
    let due = millis <= 0;
    const cancel = this.ports.clock.after(millis, () => {
      due = true;
      this.wake?.();
    });
    const limit = (): number => (millis > LONG_WAIT || this.isCrowded() ? 0 : this.ports.policy.maxHeld);
    this.isWaiting = true;
    this.ports.beganWaiting();
    try {
      while (!due && !isOver()) {
        if (this.held > limit()) await this.spill(() => due || isOver());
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
    this.adoptMark(await this.ports.store.mark(this.key, { order, next: this.expected, reason, error }, failed));
    if (!failed) return;
    if (failed.entry === undefined) await this.store(failed);
    this.current = undefined;
    this.ports.report(this.key, failed, { kind: 'terminate', reason, error });
  }

  /** Moves the jobs in memory to the backlog, in order. */
  private async spill(isOver = (): boolean => this.stopped): Promise<void> {
    const { ports, key, queue } = this;
    if (!this.mark) this.adoptMark(await ports.store.mark(key));
    if (this.current && this.current.entry === undefined) await this.store(this.current);
    const expected = ports.policy.versioned ? await this.expectedVersion() : 0;
    while (queue.length > 0 && !isOver()) {
      const job = queue[0]!;
      if (job.order < expected) {
        await this.dropRepeat();
        continue;
      }
      await this.store(job);
      queue.splice(queue.indexOf(job), 1);
      const error = new Error(`The key ${show(key)} is parked`);
      ports.report(
        key,
        job,
        this.mark?.state === 'parked' ? { kind: 'terminate', reason: 'parked', error } : undefined,
      );
    }
  }

  // The ack is awaited, or the job could run from the backlog and then be delivered again after a crash.
  private async store(job: J): Promise<void> {
    job.entry = await this.ports.store.append(this.key, job);
    await this.ports.ack(job);
  }

  private async unmark(): Promise<void> {
    const mark = this.mark!;
    if (mark.next !== undefined && mark.next === this.expected) await this.moveTo(mark.next);
    await this.ports.store.unmark(mark);
    this.mark = undefined;
  }

  private takeAll(): J[] {
    const jobs = [...(this.current ? [this.current] : []), ...this.queue.splice(0)];
    this.current = undefined;
    return jobs.filter(({ entry }) => entry === undefined);
  }
}
