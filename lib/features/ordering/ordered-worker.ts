import type { ByteGroup } from '../../core/budget/account.js';
import type { HeldMessage } from '../../core/delivery/held-message.js';
import type { Step } from '../../core/delivery/pipeline.js';
import { RecentlyFinished } from '../../core/delivery/recently-finished.js';
import { Scheduler } from '../../core/delivery/scheduler.js';
import { inOrder } from '../../core/delivery/stages.js';
import type { RetryTimers } from '../../core/retries/retry-timers.js';
import { Coordinator } from './leases/coordinator.js';
import type { LeaseTable } from './leases/lease-table.js';
import { LoadMeter } from './leases/load-meter.js';
import { nudgeSubject, orderStream } from '../../core/topology/names.js';
import { pauseAfter, sleep, Ticker } from '../../util/clock.js';
import { NANOS_PER_MILLI } from '../../util/duration.js';
import { messageOf } from '../../util/error-text.js';
import { Interruptions } from '../../core/runtime/interruptions.js';
import { DEFAULT_CONCURRENCY } from '../../core/runtime/route.js';
import type { Runner } from '../../core/runtime/runner.js';
import type { Supervisor } from '../../core/runtime/supervisor.js';
import { boundOf } from './copy/bound.js';
import { CopyMaintenance } from './copy/maintenance.js';
import { HandlerKeyLimits } from './keys/key-limits.js';
import { LeaseRecord } from './leases/lease-record.js';
import { Partition, type PartitionParts } from './partition.js';
import type { CreateQueues } from './partition-queues.js';
import type { Partitioned } from './provision.js';
import { CopyReading, DirectReading, type Reading } from './reading.js';
import type { OrderingContext } from './context.js';
import type { OrderedRoute } from './options.js';

/** The prefetch is large to find other keys. That starves no other worker, as only the owner can run these messages. */
const DEFAULT_PREFETCH = 4000;
const MAX_BEAT = 2000;
const BEATS_PER_LEASE = 5;
const BEATS_PER_MAINTENANCE = 5;
/** A partition that ran for this long is not in a restart loop. */
const STEADY_RUN = 10_000;
/** How often it is reported that waiting keys stop the handler. */
const FULL_REPORT_INTERVAL = 60_000;

/** This process's share of one ordered handler: the partitions that the lease table gives it. */
export class OrderedWorker implements Runner {
  readonly consumerName: string;
  private readonly partitions = new Map<number, Partition>();
  /**
   * The finished messages of each partition. They are kept between its runs, in case the server forgets acks that it
   * confirmed.
   */
  private readonly finished: RecentlyFinished[];
  private readonly runs = new Set<Promise<void>>();
  /** How many times in a row each partition has restarted itself. */
  private readonly restarts = new Map<number, number>();
  private readonly coordinator: Coordinator;
  private readonly reading: Reading;
  /**
   * Follows the consumer's position, if there is no copy. Otherwise a standby worker would recreate a deleted consumer
   * at the position that it had at start-up.
   */
  private readonly observer: Supervisor | undefined;
  private readonly bytes: ByteGroup;
  private readonly meter: LoadMeter;
  private readonly scheduler: Scheduler;
  private readonly steps: readonly Step[];
  private readonly backpressure: Pick<PartitionParts, 'room' | 'handBackWaiting'>;
  private readonly maintenance: Ticker;
  private readonly closers: (() => void)[];
  private readonly left: Promise<void>;
  private readonly copyMaintenance: CopyMaintenance;
  private readonly keyLimits: HandlerKeyLimits;
  private readonly retryTimers: RetryTimers;
  private readonly interruptions: Interruptions;
  private reportedFullAt = -Infinity;
  private draining = false;
  private isMaintaining = false;

  constructor(
    private readonly context: OrderingContext,
    private readonly route: OrderedRoute,
    private readonly partitioned: Partitioned,
    private readonly createQueues: CreateQueues,
  ) {
    const { broker, clock, order, settings, timings, workers } = context;
    this.consumerName = route.consumer;
    // The lease equals the ack wait, because a dead owner's messages are not redelivered any sooner.
    const { config } = partitioned.partitions[0]!.state;
    const lease = config.ack_wait! / NANOS_PER_MILLI;
    const timing = timings.lease({ lease, beat: Math.min(lease / BEATS_PER_LEASE, MAX_BEAT) });
    const limits = { ackWait: lease, maxAckPending: config.max_ack_pending!, maxDeliver: Infinity };
    const { steps, close, room, handBackWaiting } = workers.stepsOf(route, limits);
    this.backpressure = { room, handBackWaiting };
    room?.onGrowth(() => this.eachPartition(({ consumer }) => consumer?.feed.wake()));
    this.scheduler = new Scheduler(route.options.concurrency ?? DEFAULT_CONCURRENCY, undefined, clock);
    // A key's queue acks and dead-letters its own messages, so the stages before `attempts` are left out.
    this.steps = inOrder({ ...steps, concurrency: this.scheduler }, 'attempts');
    this.finished = partitioned.partitions.map(() => new RecentlyFinished());
    const { layout } = partitioned;
    const { copy, versioned } = route.ordering;
    this.reading = copy ? new CopyReading(context, layout) : new DirectReading(context, layout, !!versioned);
    this.observer = copy ? undefined : workers.supervise(partitioned.partitions[0]!);
    this.bytes = workers.budget.group(route.consumer);
    this.keyLimits = new HandlerKeyLimits(settings.maxBufferedBytes, () => broker.maxPayload);
    this.copyMaintenance = new CopyMaintenance(context, layout, timing.beat * BEATS_PER_MAINTENANCE);
    this.meter = new LoadMeter(clock.now());
    this.retryTimers = workers.retryTimersOf(route);
    this.interruptions = new Interruptions(clock);

    const nudges = nudgeSubject(settings.service, route.consumer);
    const record = new LeaseRecord(order, layout, partitioned.created);
    this.coordinator = new Coordinator({
      clock,
      timing,
      meter: this.meter,
      layout: partitioned.created,
      partitions: partitioned.partitions.length,
      read: () => record.read(),
      replace: (table, revision) => record.replace(table, revision),
      serverNow: async () => (await broker.stream(order.stream.name))?.now ?? 0,
      nudge: () => broker.signal(nudges),
      working: () => new Set(this.partitions.keys()),
      observe: (table) => this.follow(table),
      renewed: () => this.eachPartition((partition) => partition.renewed()),
      lapsed: () => this.lapsed(),
      failed: (error) => this.report(`The lease table could not be updated: ${error.message}.`),
    });
    this.maintenance = new Ticker(
      clock,
      () => this.copyMaintenance.interval,
      () => this.runMaintenance(),
    );
    this.maintenance.start();
    this.closers = [close, () => this.keyLimits.close(), broker.listen(nudges, () => this.coordinator.look())];
    this.left = this.coordinator.run();
  }

  get unsettled(): HeldMessage[] {
    return [...this.partitions.values()].flatMap(({ jobs, keyCheck }) => jobs.attempts.concat(keyCheck?.running ?? []));
  }

  get unconfirmed(): number {
    return [...this.partitions.values()].reduce((sum, { consumer }) => sum + (consumer?.feed.unconfirmed ?? 0), 0);
  }

  /** Returns `undefined` if this worker does not run the partition. */
  partition(index: number): Partition | undefined {
    return this.partitions.get(index);
  }

  reconnected(): void {
    this.eachPartition(({ ownership, extension }) => ownership.isSafe && extension.extendAll());
    this.coordinator.look();
  }

  forgetFinished(): void {
    for (const finished of this.finished) finished.clear();
  }

  /** Each partition is handed over as soon as its own handlers have finished. */
  async drain(): Promise<void> {
    this.draining = true;
    this.eachPartition((partition) => partition.stop());
    this.coordinator.leave();
    await Promise.all([this.left, ...this.runs]);
  }

  close(): void {
    this.draining = true;
    this.coordinator.close();
    this.maintenance.stop();
    this.eachPartition((partition) => partition.lose());
    for (const close of this.closers) close();
  }

  private follow(table: LeaseTable): void {
    const { worker } = this.coordinator;
    table.partitions.forEach((entry, index) => {
      const partition = this.partitions.get(index);
      if (!partition) {
        if (entry.owner === worker && entry.target === worker && !this.draining) this.startPartition(index, entry);
      } else if (entry.owner !== worker || entry.token !== partition.parts.grant.token) partition.lose();
      else if (entry.target !== worker) partition.stop();
      else partition.checkKeys();
    });
  }

  private startPartition(index: number, entry: LeaseTable['partitions'][number]): void {
    const { context, route, steps, meter, scheduler, partitioned } = this;
    const { concurrency = DEFAULT_CONCURRENCY, prefetch = DEFAULT_PREFETCH } = route.options;
    const partition = new Partition({
      context,
      route,
      steps,
      meter,
      scheduler,
      ...this.backpressure,
      partition: index,
      grant: entry,
      lease: this.coordinator,
      provisioned: this.observer?.latest ?? partitioned.partitions[index]!,
      interruptions: this.interruptions,
      finished: this.finished[index]!,
      reading: this.reading,
      bytes: this.bytes,
      limits: this.keyLimits,
      retryTimers: this.retryTimers,
      createQueues: this.createQueues,
      reportFull: () => this.reportFull(),
      share: () => Math.ceil((concurrency + prefetch) / this.partitions.size),
    });
    this.partitions.set(index, partition);
    meter.adopt(index, entry);
    const run = this.runPaced(partition).then(() => {
      this.runs.delete(run);
      this.partitions.delete(index);
      meter.forget(index);
      this.coordinator.look();
    });
    this.runs.add(run);
  }

  /**
   * Runs the partition, and pauses before a restart. The partition stays in `partitions` during the pause, so that its
   * next run cannot start sooner.
   */
  private async runPaced(partition: Partition): Promise<void> {
    const { clock, shutdown } = this.context;
    const index = partition.parts.partition;
    const startedAt = clock.now();
    await partition.run();
    if (!partition.isRestarting || clock.now() - startedAt >= STEADY_RUN) this.restarts.delete(index);
    if (!partition.isRestarting) return;
    const restarts = (this.restarts.get(index) ?? 0) + 1;
    this.restarts.set(index, restarts);
    await sleep(clock, pauseAfter(restarts), shutdown.draining);
  }

  private lapsed(): void {
    if (this.partitions.size === 0) return;
    this.eachPartition(({ jobs }) => jobs.interrupt());
    this.report('The leases could not be renewed in time, so nothing is started until they are.');
  }

  private reportFull(): string {
    const now = this.context.clock.now();
    const message =
      `About ${Math.round(this.keyLimits.keys.retry.used())} keys wait for a retry or work through a backlog, which is the limit on ` +
      'waiting keys. The handler takes new messages again when some of them have finished or are parked.';
    if (now - this.reportedFullAt >= FULL_REPORT_INTERVAL) {
      this.reportedFullAt = now;
      this.report(message);
    }
    return message;
  }

  private runMaintenance(): boolean {
    if (this.isMaintaining) return true;
    this.isMaintaining = true;
    void this.maintain()
      .catch((error: unknown) => [messageOf(error)])
      .then((problems) => this.draining || problems.forEach((problem) => this.report(problem)))
      .finally(() => (this.isMaintaining = false));
    return true;
  }

  /** Returns the problems found. One worker is enough to maintain a copy, so the first partition's owner does it. */
  private async maintain(): Promise<string[]> {
    await this.observer?.reread();
    if (this.observer) return [];
    await this.makeRoomInCopy();
    return this.copyMaintenance.run(this.partitions.get(0)?.ownership.isSafe === true);
  }

  /** The copy is purged only up to the oldest unsettled message, so waiting keys must not keep one while it fills up. */
  private async makeRoomInCopy(): Promise<void> {
    const { broker, settings } = this.context;
    if (![...this.partitions.values()].some(({ heldByWaiting }) => heldByWaiting > 0)) return;
    const copy = await broker.stream(orderStream(settings.service, this.route.consumer));
    if (copy && copy.bytes > boundOf(copy) / 2) this.keyLimits.held.moveOutAllOf(this.keyLimits);
  }

  private eachPartition(act: (partition: Partition) => unknown): void {
    for (const partition of this.partitions.values()) act(partition);
  }

  private report(message: string): void {
    this.context.notifier.report(new Error(message), { source: 'ordering', consumer: this.route.consumer });
  }
}
