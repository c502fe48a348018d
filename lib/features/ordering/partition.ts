import { once } from 'node:events';
import type { ConsumerState } from '../../broker/broker.js';
import type { ByteAccount, ByteGroup } from '../../core/budget/account.js';
import { Consumer, type Intake } from '../../core/delivery/consumer.js';
import { HAND_BACK, type Outcome } from '../../core/delivery/delivery.js';
import { dispatchTo } from '../../core/delivery/dispatch.js';
import type { HeldMessage } from '../../core/delivery/held-message.js';
import type { RecentlyFinished } from '../../core/delivery/recently-finished.js';
import type { Scheduler } from '../../core/delivery/scheduler.js';
import { AckExtensionInterceptor } from '../../core/delivery/ack-extension.js';
import { Admissions, type Arrival } from './admissions.js';
import { Barrier } from './barrier.js';
import type { KeyLimits } from './keys/key-queue-ports.js';
import { messageOf, toError } from '../../util/error-text.js';
import type { Effort, Holdings } from '../../core/progress/effort.js';
import type { RetryTimers } from '../../core/retries/retry-timers.js';
import type { Interruptions } from '../../core/runtime/interruptions.js';
import type { Provisioned, Supervisor } from '../../core/runtime/supervisor.js';
import type { Work } from '../../core/runtime/work.js';
import { JobRunner, type JobRunnerParts, type PartitionJob } from './job-runner.js';
import { KeyCheck } from './key-check.js';
import { KeyStore } from './keys/key-store.js';
import { queuePorts } from './partition-ports.js';
import type { CreateQueues, PartitionQueues } from './partition-queues.js';
import type { Reading } from './reading.js';
import { ReloadQueue } from './reload-queue.js';
import { PartitionLost, PartitionLease } from './leases/partition-lease.js';
import type { OrderingContext } from './context.js';

const AFTER_FAULT: Outcome = Object.freeze({ kind: 'retry', delay: 5000 });

export interface PartitionParts
  extends Omit<JobRunnerParts, 'ownership' | 'clock' | 'effort'>, Pick<Work, 'room' | 'handBackWaiting'> {
  readonly context: OrderingContext;
  readonly provisioned: Provisioned;
  readonly interruptions: Interruptions;
  readonly reading: Reading;
  readonly lease: { readonly isSafe: boolean };
  readonly scheduler: Scheduler;
  readonly finished: RecentlyFinished;
  readonly bytes: ByteGroup;
  readonly limits: KeyLimits;
  readonly retryTimers: RetryTimers;
  readonly createQueues: CreateQueues;
  /** Reports that waiting keys stop the handler, and returns the report's text. */
  reportFull(): string;
  /** Returns how many messages this partition may hold at the moment. */
  share(): number;
}

/** One run of a partition on one worker: it passes messages through the barrier to the key queues until it stops. */
export class Partition {
  readonly ownership: PartitionLease;
  readonly jobs: JobRunner;
  readonly extension: AckExtensionInterceptor;
  readonly keyCheck: KeyCheck | undefined;
  consumer: Consumer | undefined;
  /** True if the run stopped itself, so the worker starts another. */
  isRestarting = false;
  private readonly effort: Effort;
  private readonly supervisor: Supervisor;
  private readonly store: KeyStore;
  private readonly queues: PartitionQueues;
  private readonly barrier: Barrier<Arrival>;
  private readonly reloads: ReloadQueue<Arrival>;
  private readonly admissions: Admissions;
  private readonly bytes: ByteAccount;
  private readonly stopping = new AbortController();
  /** The messages that an earlier owner left unsettled end here. It is known once the barrier has come down. */
  private inheritedUpTo: number | undefined;

  constructor(readonly parts: PartitionParts) {
    const { context, provisioned, route, partition, grant } = parts;
    const { clock } = context;
    this.ownership = new PartitionLease(parts.lease, clock, (error) => this.report(error));
    this.effort = context.progress.effortOf(route.consumer, provisioned.state);
    this.effort.holdings = (): Holdings => ({
      messages: this.jobs.attempts,
      hasWork: this.hasWork,
      isResting: parts.room && parts.room.demand(0, 0) <= 0,
    });
    this.jobs = new JobRunner({ ...parts, ownership: this.ownership, clock, effort: this.effort });
    this.keyCheck = route.ordering.beforeKey && new KeyCheck(context, route, this.effort, this.stopping.signal);
    this.supervisor = context.workers.supervise(provisioned, parts.interruptions);
    this.extension = new AckExtensionInterceptor({ ackWait: () => this.supervisor.ackWait, clock });
    this.store = new KeyStore(context, route, partition, grant.crashes, (call) =>
      this.ownership.retryUntilSuccess(call),
    );
    const ports = queuePorts({
      ...parts,
      jobs: this.jobs,
      store: this.store,
      ownership: this.ownership,
      faulted: (job, error) => this.faulted(job, error),
      mayPull: () => this.mayPull(),
      reportGap: (error) => this.report(error),
      admittedUpTo: () => (this.nextToAdmit ? this.nextToAdmit.sequence - 1 : this.barrier.admittedUpTo),
    });
    this.queues = parts.createQueues({
      ports,
      partition,
      ownership: this.ownership,
      isPaused: () => this.ownership.retryUntilSuccess(() => this.supervisor.current()).then(({ paused }) => paused),
      failed: (error) => this.fail(error),
    });
    this.bytes = parts.bytes.open({ refused: () => this.unloadWaiting() });
    this.admissions = new Admissions({
      ...parts,
      ownership: this.ownership,
      jobs: this.jobs,
      queues: this.queues,
      keyCheck: this.keyCheck,
      advanced: () => this.proceed(),
      failed: (error) => this.fail(error),
    });
    this.reloads = new ReloadQueue({
      bytes: this.bytes,
      read: ({ stream, sequence }, size) =>
        this.ownership.retryUntilSuccess(() => context.broker.read(stream, { seq: sequence }, size)),
      replace: (held, message) => this.consumer!.replace(held, message),
      admit: (arrival) => this.admissions.add(arrival),
      emptied: () => this.proceed(),
      failed: (error) => this.fail(error),
    });
    this.barrier = new Barrier({
      clock,
      read: () => this.ownership.retryUntilSuccess(() => this.readConsumer()),
      countHeld: (upTo) => this.consumer!.unsettled.filter(({ sequence }) => sequence <= upTo).length,
      admit: (arrival) => this.reloads.add(arrival),
      handBack: ({ settle }) => settle(HAND_BACK),
      changed: () => this.proceed(),
    });
  }

  /** How many unsettled messages belong to keys that wait. */
  get heldByWaiting(): number {
    return this.queues.heldByWaiting;
  }

  /** Resolves when the partition has stopped and none of its handlers is running. */
  async run(): Promise<void> {
    const stopped = once(this.stopping.signal, 'abort');
    const lost = once(this.ownership.lost, 'abort');
    try {
      await this.store.open();
      await this.queues.open();
      const { deliveredUpTo } = await this.ownership.retryUntilSuccess(() => this.supervisor.current());
      if (await this.ownership.retryUntilSuccess(() => this.parts.reading.wasReset())) this.parts.finished.clear();
      this.parts.finished.serverHasDelivered(deliveredUpTo);
      if (!this.stopping.signal.aborted) this.open();
    } catch (error) {
      this.fail(error);
    }
    await stopped;
    const drained = this.consumer?.drain();
    const unadmitted = [...this.admissions.close(), ...this.reloads.close(), ...this.barrier.close()];
    for (const { settle } of unadmitted) settle(HAND_BACK);
    const cancelReport = this.parts.context.clock.after(this.supervisor.ackWait, () => this.reportSlowHandover());
    await Promise.all([this.queues.stop(), this.jobs.outOfOrderRunsEnded()]);
    cancelReport();
    await Promise.race([drained, lost]);
    this.lose();
    this.effort.holdings = undefined;
  }

  /** Runs a redriven dead letter. Returns `undefined` if the partition cannot run it now. */
  runRedriven(key: string, job: PartitionJob): Promise<Outcome | undefined> {
    return this.queues.runRedriven?.(key, job) ?? this.jobs.runOutOfOrder(key, job);
  }

  /** Stops starting jobs, and lets the running ones finish. */
  stop(): void {
    this.stopping.abort();
    this.jobs.stop();
    const isOwn = (held: HeldMessage): boolean => held.ordering?.partition === this.parts.partition;
    this.parts.scheduler.handBackWaiting(isOwn);
    this.parts.handBackWaiting?.(isOwn);
  }

  /** Gives up the partition. Nothing more is sent to the server, because that could disturb the next owner. */
  lose(): void {
    this.ownership.lose();
    this.stop();
    this.jobs.interrupt();
    this.consumer?.close();
    this.bytes.close();
    this.supervisor.close();
    this.extension.close();
  }

  renewed(): void {
    this.ownership.renewed();
    this.consumer?.feed.wake();
  }

  /** Looks for parked keys that an operator has freed, and tells the health check if waiting keys stop the partition. */
  checkKeys(): void {
    if (!this.consumer) return;
    this.queues.check();
    if (this.queues.isFull()) this.noteFull().catch((error: unknown) => this.fail(error));
  }

  private async noteFull(): Promise<void> {
    await this.supervisor.reread();
    const hasWork = this.supervisor.state.lag > 0 || (this.queues.hasKeysToLoad && !this.queues.isWorking);
    if (hasWork && this.queues.isFull()) this.effort.failed(this.parts.reportFull());
  }

  private get hasWork(): boolean {
    if (this.queues.isWorking || this.jobs.attempts.length > 0 || this.consumer?.feed.unconfirmed) return true;
    const { lag, unsettled, paused } = this.supervisor.state;
    return (!this.consumer || this.isHeldBack) && !paused && lag + unsettled > 0;
  }

  /** True if some of the messages that have arrived are not in their keys' queues yet. */
  private get isHeldBack(): boolean {
    return this.barrier.isUp || this.nextToAdmit !== undefined;
  }

  /** The first message that has passed the barrier, and waits for its content or its key. */
  private get nextToAdmit(): Arrival | undefined {
    return this.admissions.first ?? this.reloads.first;
  }

  /** Messages behind the barrier or in a waiting key may wait for more messages, so they must not keep their bytes. */
  private unloadWaiting(): void {
    this.parts.limits.held.moveOutAllOf(this.parts.limits);
    for (const arrival of this.barrier.waiting) this.reloads.unload(arrival);
    this.reloads.unloadAll();
  }

  private reportSlowHandover(): void {
    if (this.ownership.isLost || this.parts.context.shutdown.draining.aborted) return;
    const subjects = this.jobs.attempts
      .map(({ subject }) => subject)
      .slice(0, 5)
      .join(', ');
    this.report(
      new Error(`Partition ${this.parts.partition} is moving, and all its keys wait for the handlers of ${subjects}.`),
    );
  }

  private open(): void {
    const { provisioned, route } = this.parts;
    const intake: Intake = {
      demand: (held, requested) => this.demand(held, requested),
      arrived: ({ deliverySequence }) => this.stopping.signal.aborted || this.arrived(deliverySequence),
    };
    const enter = (held: HeldMessage): Promise<Outcome> =>
      new Promise((settle) => {
        if (this.stopping.signal.aborted) settle(HAND_BACK);
        else this.barrier.offer({ held, settle, sequence: held.sequence });
      });
    this.consumer = new Consumer({
      name: provisioned.state.name,
      pattern: route.pattern,
      effort: this.effort,
      supervisor: this.supervisor,
      intake,
      bytes: this.bytes,
      finished: this.parts.finished,
      extension: this.extension,
      dispatch: dispatchTo(enter),
      openFeed: (listener) => this.supervisor.open(listener, () => this.jobs.attempts.length > 0),
    });
    this.barrier.raise();
  }

  private arrived(deliverySequence: number): void {
    this.barrier.noteDelivery(deliverySequence);
    if (this.barrier.isUp && (this.admissions.hasBegun || this.reloads.first) && this.parts.reading.restartsAtGap)
      this.restart();
  }

  private async readConsumer(): Promise<ConsumerState> {
    const offset = await this.parts.reading.orderOffset();
    if (!this.admissions.hasBegun) this.admissions.orderOffset = offset;
    return this.supervisor.current();
  }

  private proceed(): void {
    if (!this.barrier.isUp) {
      this.inheritedUpTo ??= this.barrier.admittedUpTo;
      if ((this.nextToAdmit?.sequence ?? Infinity) > this.inheritedUpTo) this.queues.resume();
    }
    this.consumer?.feed.wake();
  }

  private mayPull(): void {
    this.consumer?.feed.wake();
    // A pull may be waiting for the bytes of a key that has only now begun to wait, so the budget decides again.
    this.bytes.freed();
  }

  private demand(held: number, requested: number): number {
    if (!this.ownership.isSafe) return 0;
    const share = this.parts.share();
    // The messages of waiting keys are not counted, or a few such keys would starve the others.
    const active = held - this.queues.heldByWaiting;
    const hasRoom = active + requested <= share / 2 && !this.reloads.first;
    const wanted = hasRoom && !this.queues.isFull() ? share - active - requested : 0;
    const allowed = this.parts.room?.demand(active, requested) ?? wanted;
    return Math.max(Math.min(wanted, allowed), this.barrier.wanted - requested);
  }

  /** Handles a failure of the pipeline itself, which no outcome covers. Only the message's own key is delayed. */
  private faulted(job: PartitionJob, error: unknown): Outcome {
    if (error instanceof PartitionLost || !job.run) throw error;
    this.supervisor.faulted(toError(error), job.run);
    return AFTER_FAULT;
  }

  /** Ends this run after an error. If the worker still owns the partition, it starts a new run with a new barrier. */
  private fail(error: unknown): void {
    if (!(error instanceof PartitionLost) && !this.stopping.signal.aborted) {
      this.report(
        new Error(`Partition ${this.parts.partition} restarts, because ${messageOf(error)}.`, {
          cause: error,
        }),
      );
    }
    this.restart();
  }

  private restart(): void {
    this.isRestarting ||= !this.stopping.signal.aborted;
    this.stop();
  }

  private report(error: Error): void {
    this.parts.context.notifier.report(error, { source: 'ordering', consumer: this.parts.route.consumer });
  }
}
