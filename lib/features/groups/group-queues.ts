import type { Outcome } from '../../core/delivery/delivery.js';
import { Ticker } from '../../util/clock.js';
import { IdleWaiters } from '../../util/idle-waiters.js';
import type { PartitionJob } from '../ordering/job-runner.js';
import { ReadCancelled } from '../ordering/keys/backlog.js';
import { KeyLoader } from '../ordering/keys/key-loader.js';
import type { BlockedKey } from '../ordering/keys/key-queue-ports.js';
import { stopsPulls } from '../ordering/keys/key-queues.js';
import type { PartitionQueues, QueueParts } from '../ordering/partition-queues.js';
import type { Rate } from '../rate-limit/rate-window.js';
import { REVIEW_INTERVAL } from './allowance.js';
import { GroupRate } from './group-rate.js';
import { Group, type GroupParts } from './group.js';
import type { RateRecords } from './rate-records.js';
import type { Turns } from './turns.js';

/** What all partitions of one handler share. */
export interface GroupPolicy {
  readonly turns: Turns;
  readonly concurrency: number;
  readonly rate: Rate | undefined;
}

/**
 * The groups of one partition. A group with nothing to do and no backlog takes no memory. Neither does one with a backlog
 * that the process has no room for: it stays on the server until there is room, or until it gets a message.
 */
export class GroupQueues implements PartitionQueues {
  /** A group keeps no message for long, so all of them count as the partition's prefetch. */
  readonly heldByWaiting = 0;
  private readonly groups = new Map<string, Group>();
  private readonly shared: GroupParts & { isStopped: boolean; isPaused: boolean; isRecovering: boolean };
  private readonly loader: KeyLoader;
  private readonly reviews: Ticker;
  private lastReview = { at: 0, turns: 0 };
  private tasks = 0;
  private readonly idle = new IdleWaiters(() => this.tasks === 0);
  /** Is `'again'` if an operator may have changed the pause after the current check began. */
  private pauseCheck: 'running' | 'again' | undefined;

  constructor(
    private readonly parts: QueueParts,
    { turns, concurrency, rate }: GroupPolicy,
    private readonly rates: Pick<RateRecords, 'read' | 'write' | 'sweep'>,
  ) {
    const { ports, failed } = parts;
    const { clock, store, limits } = ports;
    this.shared = {
      ports,
      turns,
      concurrency,
      isStopped: false,
      isPaused: false,
      isRecovering: true,
      loadRate:
        rate &&
        (async (key) => new GroupRate(rate, clock, await rates.read(key), (starts) => rates.write(key, starts))),
      track: (group, work) => this.track(group, work),
    };
    this.loader = new KeyLoader({
      store,
      limits: limits.keys,
      failed,
      isInMemory: (key) => this.groups.has(key),
      adopt: (key, record, hasRoom) => this.groups.has(key) || (hasRoom && !!this.create(key, record)),
    });
    this.reviews = new Ticker(
      clock,
      () => REVIEW_INTERVAL,
      () => this.review(),
    );
  }

  get isWorking(): boolean {
    return this.tasks > 0;
  }

  get hasKeysToLoad(): boolean {
    return this.loader.misses('retry');
  }

  groupOf(key: string): Group {
    return this.groups.get(key) ?? this.create(key, this.loader.knowsAll ? undefined : 'unknown');
  }

  isFull(): boolean {
    return stopsPulls(this.parts.ports, this.shared.isStopped);
  }

  async open(): Promise<void> {
    this.shared.isPaused = await this.parts.isPaused();
    await this.loader.start();
  }

  add(key: string, job: PartitionJob): void {
    if (this.shared.isStopped) return this.parts.ports.handBack(job);
    this.groupOf(key).add(job);
    if (!this.reviews.isRunning) this.beginInterval();
    this.reviews.start();
  }

  check(): void {
    if (this.shared.isStopped) return;
    this.loader.sweepIfDue();
    this.rates.sweep().catch(this.parts.failed);
    if (this.pauseCheck) this.pauseCheck = 'again';
    else if (this.groups.size > 0 || this.shared.isPaused) this.followPause().catch(this.parts.failed);
  }

  resume(): void {
    if (!this.shared.isRecovering) return;
    this.shared.isRecovering = false;
    this.proceedAll();
  }

  runRedriven(key: string, job: PartitionJob): Promise<Outcome | undefined> {
    const { isStopped, isRecovering } = this.shared;
    return isStopped || isRecovering ? Promise.resolve(undefined) : this.groupOf(key).runRedriven(job);
  }

  async stop(): Promise<void> {
    const { limits, mayPull } = this.parts.ports;
    this.shared.isStopped = true;
    this.reviews.stop();
    this.loader.stop();
    limits.reads.cancel(this.shared);
    limits.keys.retry.cancel(mayPull);
    await this.idle.wait();
    for (const group of this.groups.values()) group.close();
    this.groups.clear();
  }

  private create(key: string, record: BlockedKey | 'unknown' | undefined): Group {
    const group = new Group(key, this.shared);
    this.groups.set(key, group);
    group.load(record);
    return group;
  }

  private track(group: Group, work: Promise<void>): void {
    this.tasks++;
    group.tasks++;
    work.then(
      () => this.ended(group),
      (error: unknown) => {
        // The group's state is in doubt, so nothing more may start before the partition's restart has stopped it.
        this.shared.isStopped = true;
        if (!(error instanceof ReadCancelled)) this.parts.failed(error);
        this.ended(group);
      },
    );
  }

  private ended(group: Group): void {
    this.tasks--;
    group.tasks--;
    group.proceed();
    if (group.isEmpty) {
      group.close();
      this.groups.delete(group.key);
      this.loader.left(group.key, undefined);
    }
    this.idle.check();
  }

  /** The server's pause stops only deliveries, so the backlogs follow it here. */
  private async followPause(): Promise<void> {
    do {
      this.pauseCheck = 'running';
      this.shared.isPaused = await this.parts.isPaused();
    } while ((this.pauseCheck as string) === 'again');
    this.pauseCheck = undefined;
    // This also wakes the groups that stopped for too many retries, if other groups have freed the room.
    this.proceedAll();
  }

  private proceedAll(): void {
    for (const group of this.groups.values()) group.proceed();
  }

  private review(): boolean {
    const { at, turns } = this.lastReview;
    this.beginInterval();
    const seconds = (this.lastReview.at - at) / 1000;
    const handlerRate = (this.lastReview.turns - turns) / seconds;
    let isNeeded = false;
    for (const group of this.groups.values()) isNeeded = group.review(seconds, handlerRate) || isNeeded;
    return isNeeded;
  }

  private beginInterval(): void {
    this.lastReview = { at: this.parts.ports.clock.now(), turns: this.shared.turns.taken };
  }
}
