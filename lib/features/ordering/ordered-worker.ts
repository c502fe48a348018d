import type { HeldMessage } from '../../core/delivery/held-message.js';
import type { Step } from '../../core/delivery/pipeline.js';
import { MAX_HELD_BYTES } from '../../core/delivery/prefetcher.js';
import { RecentlyFinished } from '../../core/delivery/recently-finished.js';
import { Scheduler } from '../../core/delivery/scheduler.js';
import { inOrder } from '../../core/delivery/stages.js';
import { Coordinator } from './leases/coordinator.js';
import type { LeaseTable } from './leases/lease-table.js';
import { LoadMeter } from './leases/load-meter.js';
import { nudgeSubject } from '../../core/topology/names.js';
import { pauseAfter, sleep, Ticker } from '../../util/clock.js';
import { NANOS_PER_MILLI } from '../../util/duration.js';
import { messageOf } from '../../util/error-text.js';
import { DEFAULT_CONCURRENCY } from '../../core/runtime/route.js';
import type { Runner } from '../../core/runtime/runner.js';
import type { Supervisor } from '../../core/runtime/supervisor.js';
import { runMaintenance } from './copy/maintenance.js';
import type { JobRunner } from './job-runner.js';
import { LeaseRecord } from './leases/lease-record.js';
import { Partition } from './partition.js';
import type { Partitioned } from './provision.js';
import { CopyReading, DirectReading, type Reading } from './reading.js';
import { reviver } from './copy/restart.js';
import type { OrderingContext } from './context.js';
import type { OrderedRoute } from './options.js';

/** Nobody else can run an owner's messages, so looking far ahead for other keys hoards nothing. */
const DEFAULT_PREFETCH = 4000;
const MAX_BEAT = 2000;
const BEATS_PER_LEASE = 5;
const BEATS_PER_HOUSEKEEPING = 5;
/** A stint that lasted this long was no part of a loop of restarts. */
const STEADY_STINT = 10_000;

/** This process's share of one ordered handler: the partitions that the lease table gives it. */
export class OrderedWorker implements Runner {
  readonly consumerName: string;
  private readonly partitions = new Map<number, Partition>();
  /** For each partition. They outlast its stints, in case the server forgets acks that it confirmed. */
  private readonly finished: RecentlyFinished[];
  private readonly stints = new Set<Promise<void>>();
  /** For each partition, how many stints in a row ended by themselves. */
  private readonly restarts = new Map<number, number>();
  private readonly coordinator: Coordinator;
  private readonly reading: Reading;
  /** Without a copy, it follows the consumer's place, or a standby would recreate a deleted one where it stood at start. */
  private readonly observer: Supervisor | undefined;
  private readonly meter: LoadMeter;
  private readonly scheduler: Scheduler;
  private readonly steps: readonly Step[];
  private readonly housekeeping: Ticker;
  private readonly closers: (() => void)[];
  private readonly left: Promise<void>;
  private readonly revive: ReturnType<typeof reviver>;
  private draining = false;
  private isMaintaining = false;

  constructor(
    private readonly context: OrderingContext,
    private readonly route: OrderedRoute,
    private readonly partitioned: Partitioned,
  ) {
    const { broker, clock, order, settings, timings, workers } = context;
    this.consumerName = route.consumer;
    // A dead owner's messages come back after the ack wait, so a shorter lease would gain nothing.
    const { config } = partitioned.partitions[0]!.state;
    const lease = config.ack_wait! / NANOS_PER_MILLI;
    const timing = timings.lease({ lease, beat: Math.min(lease / BEATS_PER_LEASE, MAX_BEAT) });
    const limits = { ackWait: lease, maxAckPending: config.max_ack_pending!, maxDeliver: Infinity };
    const { steps, close } = workers.pipelineOf(route, limits);
    this.scheduler = new Scheduler(route.options.concurrency ?? DEFAULT_CONCURRENCY, undefined, clock);
    // A key's queue acks and dead-letters its own messages, so the stages before `attempts` are left out.
    this.steps = inOrder({ ...steps, concurrency: this.scheduler }, 'attempts');
    this.finished = partitioned.partitions.map(() => new RecentlyFinished());
    const { layout } = partitioned;
    const { copy, versioned } = route.ordering;
    this.reading = copy ? new CopyReading(context, layout) : new DirectReading(context, layout, !!versioned);
    this.observer = copy ? undefined : workers.supervise(partitioned.partitions[0]!);
    this.revive = reviver(broker);
    this.meter = new LoadMeter(clock.now());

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
      renewed: () => this.each((partition) => partition.renewed()),
      lapsed: () => this.lapsed(),
      failed: (error) => this.report(`The lease table could not be updated: ${error.message}.`),
    });
    this.housekeeping = new Ticker(
      clock,
      () => timing.beat * BEATS_PER_HOUSEKEEPING,
      () => this.runMaintenance(),
    );
    this.housekeeping.start();
    this.closers = [close, broker.listen(nudges, () => this.coordinator.look())];
    this.left = this.coordinator.run();
  }

  get unsettled(): HeldMessage[] {
    return [...this.partitions.values()].flatMap(({ jobs }) => jobs.attempts);
  }

  get unconfirmed(): number {
    return [...this.partitions.values()].reduce((sum, { consumer }) => sum + (consumer?.feed.unconfirmed ?? 0), 0);
  }

  /** If this worker has the partition just now. */
  jobsOf(partition: number): JobRunner | undefined {
    return this.partitions.get(partition)?.jobs;
  }

  reconnected(): void {
    this.each(({ ownership, extension }) => ownership.isSafe && extension.extendAll());
    this.coordinator.look();
  }

  forgetFinished(): void {
    for (const finished of this.finished) finished.clear();
  }

  /** Each partition is handed over as soon as its own handlers have finished. */
  async drain(): Promise<void> {
    this.draining = true;
    this.each((partition) => partition.stop());
    this.coordinator.leave();
    await Promise.all([this.left, ...this.stints]);
  }

  close(): void {
    this.draining = true;
    this.coordinator.close();
    this.housekeeping.stop();
    this.each((partition) => partition.lose());
    for (const close of this.closers) close();
  }

  private follow(table: LeaseTable): void {
    const { worker } = this.coordinator;
    table.partitions.forEach((slot, index) => {
      const partition = this.partitions.get(index);
      if (!partition) {
        if (slot.owner === worker && slot.target === worker && !this.draining) this.begin(index, slot);
      } else if (slot.owner !== worker || slot.token !== partition.parts.grant.token) partition.lose();
      else if (slot.target !== worker) partition.stop();
      else partition.rereadBlockedKeys();
    });
  }

  private begin(index: number, slot: LeaseTable['partitions'][number]): void {
    const { context, route, steps, meter, scheduler, partitioned } = this;
    const { concurrency = DEFAULT_CONCURRENCY, prefetch = DEFAULT_PREFETCH } = route.options;
    const partition = new Partition({
      context,
      route,
      steps,
      meter,
      scheduler,
      partition: index,
      grant: slot,
      lease: this.coordinator,
      provisioned: this.observer?.latest ?? partitioned.partitions[index]!,
      finished: this.finished[index]!,
      reading: this.reading,
      share: () => ({
        messages: Math.ceil((concurrency + prefetch) / this.partitions.size),
        bytes: MAX_HELD_BYTES / this.partitions.size,
      }),
    });
    this.partitions.set(index, partition);
    meter.adopt(index, slot);
    const stint = this.runPaced(partition).then(() => {
      this.stints.delete(stint);
      this.partitions.delete(index);
      meter.forget(index);
      this.coordinator.look();
    });
    this.stints.add(stint);
  }

  /** The partition counts as worked on through the pause, so that its next stint cannot begin sooner. */
  private async runPaced(partition: Partition): Promise<void> {
    const { clock, shutdown } = this.context;
    const index = partition.parts.partition;
    const startedAt = clock.now();
    await partition.run();
    if (!partition.isRestarting || clock.now() - startedAt >= STEADY_STINT) this.restarts.delete(index);
    if (!partition.isRestarting) return;
    const restarts = (this.restarts.get(index) ?? 0) + 1;
    this.restarts.set(index, restarts);
    await sleep(clock, pauseAfter(restarts), shutdown.draining);
  }

  private lapsed(): void {
    if (this.partitions.size === 0) return;
    this.each(({ jobs }) => jobs.interrupt());
    this.report('The leases could not be renewed in time, so nothing is started until they are.');
  }

  private runMaintenance(): boolean {
    if (this.isMaintaining) return true;
    this.isMaintaining = true;
    void this.doChores()
      .catch((error: unknown) => [messageOf(error)])
      .then((problems) => this.draining || problems.forEach((problem) => this.report(problem)))
      .finally(() => (this.isMaintaining = false));
    return true;
  }

  /** Returns what is wrong. For a copy one worker is enough, and the owner of the first partition is one. */
  private async doChores(): Promise<string[]> {
    await this.observer?.reread();
    if (this.observer || !this.partitions.get(0)?.ownership.isSafe) return [];
    return runMaintenance(this.context, this.partitioned.layout, this.revive);
  }

  private each(act: (partition: Partition) => unknown): void {
    for (const partition of this.partitions.values()) act(partition);
  }

  private report(message: string): void {
    this.context.notifier.report(new Error(message), { source: 'ordering', consumer: this.route.consumer });
  }
}
