import { once } from 'node:events';
import type { ConsumerState } from '../../broker/broker.js';
import { Consumer, type Intake } from '../../core/delivery/consumer.js';
import { ACK, HAND_BACK, type Outcome } from '../../core/delivery/delivery.js';
import { dispatchTo } from '../../core/delivery/dispatch.js';
import type { HeldMessage } from '../../core/delivery/held-message.js';
import type { RecentlyFinished } from '../../core/delivery/recently-finished.js';
import type { Scheduler } from '../../core/delivery/scheduler.js';
import { AckExtensionInterceptor } from '../../core/delivery/ack-extension.js';
import { Barrier } from './barrier.js';
import type { KeyQueuePorts } from './keys/key-queue-ports.js';
import { KeyQueues } from './keys/key-queues.js';
import { messageOf, toError } from '../../util/error-text.js';
import { isBookkeeping } from '../../core/delivery/server-messages.js';
import type { Effort, Holdings } from '../../core/progress/effort.js';
import type { Provisioned, Supervisor } from '../../core/runtime/supervisor.js';
import { JobRunner, type JobRunnerParts, type PartitionJob } from './job-runner.js';
import { deadLetterIdOf, KeyStore } from './keys/key-store.js';
import { placeOf } from './keys/placement.js';
import type { Reading } from './reading.js';
import { PartitionLost, PartitionLease } from './leases/partition-lease.js';
import type { OrderingContext } from './context.js';

/** With this many keys parked or waiting, a partition takes no more messages. */
export const MAX_BLOCKED_KEYS = 10_000;
const MAX_HELD_BY_WAITING_KEY = 16;
const AFTER_FAULT: Outcome = Object.freeze({ kind: 'retry', delay: 5000 });

export interface PartitionParts extends Omit<JobRunnerParts, 'ownership' | 'clock' | 'effort'> {
  readonly context: OrderingContext;
  readonly provisioned: Provisioned;
  readonly reading: Reading;
  readonly lease: { readonly isSafe: boolean };
  readonly scheduler: Scheduler;
  readonly finished: RecentlyFinished;
  /** How many messages and bytes this partition may hold just now. */
  share(): { messages: number; bytes: number };
}

type Arrival = NonNullable<PartitionJob['delivery']> & { readonly sequence: number };

/** One stint of one worker on one partition: from the barrier, through its keys' lanes, to handing back the rest. */
export class Partition {
  readonly ownership: PartitionLease;
  readonly jobs: JobRunner;
  readonly extension: AckExtensionInterceptor;
  consumer: Consumer | undefined;
  /** The stint ended by itself, so the worker starts another. */
  isRestarting = false;
  private readonly effort: Effort;
  private readonly supervisor: Supervisor;
  private readonly store: KeyStore;
  private readonly lanes: KeyQueues<PartitionJob>;
  private readonly barrier: Barrier<Arrival>;
  private readonly stopping = new AbortController();
  private marksRead: Promise<void> = Promise.resolve();
  private marksAreDue = false;
  private hasAdmitted = false;
  private orderOffset = 0;

  constructor(readonly parts: PartitionParts) {
    const { context, provisioned, route, partition, grant } = parts;
    const { clock } = context;
    this.ownership = new PartitionLease(parts.lease, clock, (error) => this.report(error));
    this.effort = context.progress.effortOf(route.consumer, provisioned.state);
    this.effort.holdings = (): Holdings => ({ messages: this.jobs.attempts, hasWork: this.hasWork });
    this.jobs = new JobRunner({ ...parts, ownership: this.ownership, clock, effort: this.effort });
    this.supervisor = context.workers.supervise(provisioned);
    this.extension = new AckExtensionInterceptor({ ackWait: () => this.supervisor.ackWait, clock });
    this.store = new KeyStore(context, route, partition, grant.crashes, (call) =>
      this.ownership.retryUntilSuccess(call),
    );
    this.lanes = new KeyQueues(this.lanePorts(), (error) => this.fail(error));
    this.barrier = new Barrier({
      clock,
      read: () => this.ownership.retryUntilSuccess(() => this.readConsumer()),
      countHeld: (upTo) => this.consumer!.unsettled.filter(({ sequence }) => sequence <= upTo).length,
      admit: (arrival) => this.admit(arrival),
      handBack: ({ settle }) => settle(HAND_BACK),
      changed: () => this.proceed(),
    });
  }

  /** Resolves when the stint is over and none of its handlers runs. */
  async run(): Promise<void> {
    const stopped = once(this.stopping.signal, 'abort');
    const lost = once(this.ownership.lost, 'abort');
    try {
      for (const [key, mark] of await this.store.newBlockedKeys()) this.lanes.restore(key, mark);
      const { deliveredUpTo } = await this.ownership.retryUntilSuccess(() => this.supervisor.current());
      if (await this.ownership.retryUntilSuccess(() => this.parts.reading.wasReset())) this.parts.finished.clear();
      this.parts.finished.serverHasDelivered(deliveredUpTo);
      if (!this.stopping.signal.aborted) this.open();
    } catch (error) {
      this.fail(error);
    }
    await stopped;
    const drained = this.consumer?.drain();
    for (const { settle } of this.barrier.close()) settle(HAND_BACK);
    const cancelReport = this.parts.context.clock.after(this.supervisor.ackWait, () => this.reportHoldUp());
    await Promise.all([this.lanes.stop(), this.jobs.asidesEnded()]);
    cancelReport();
    await Promise.race([drained, lost]);
    this.lose();
    this.effort.holdings = undefined;
  }

  /** Starts nothing more, and lets what runs finish. */
  stop(): void {
    this.stopping.abort();
    this.jobs.stop();
    this.parts.scheduler.handBackWaiting((held) => held.ordering?.partition === this.parts.partition);
  }

  /** Nothing more is sent to the server, as it could disturb the next owner. */
  lose(): void {
    this.ownership.lose();
    this.stop();
    this.jobs.interrupt();
    this.consumer?.close();
    this.supervisor.close();
    this.extension.close();
  }

  renewed(): void {
    this.ownership.renewed();
    this.consumer?.feed.wake();
  }

  /** Looks for parked keys that an operator has freed. */
  rereadBlockedKeys(): void {
    if (!this.consumer || this.marksAreDue || !this.lanes.hasParkedKeys) return;
    this.marksAreDue = true;
    const read = async (): Promise<void> => {
      this.marksAreDue = false;
      for (const [key, mark] of await this.store.newBlockedKeys()) this.lanes.update(key, mark);
      this.proceed();
    };
    this.marksRead = this.marksRead.then(read).catch((error: unknown) => this.fail(error));
  }

  private get hasWork(): boolean {
    if (this.lanes.isWorking || this.jobs.attempts.length > 0 || this.consumer?.feed.unconfirmed) return true;
    const { lag, unsettled, paused } = this.supervisor.state;
    return (!this.consumer || this.barrier.isUp) && !paused && lag + unsettled > 0;
  }

  private reportHoldUp(): void {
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
      demand: (held, bytes, requested) => this.demand(held, bytes, requested),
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
      finished: this.parts.finished,
      extension: this.extension,
      dispatch: dispatchTo(enter),
      openFeed: (listener) => this.supervisor.open(listener, () => this.jobs.attempts.length > 0),
    });
    this.barrier.raise();
  }

  private arrived(deliverySequence: number): void {
    this.barrier.noteDelivery(deliverySequence);
    if (this.barrier.isUp && this.hasAdmitted && this.parts.reading.restartsAtGap) this.restart();
  }

  private async readConsumer(): Promise<ConsumerState> {
    const offset = await this.parts.reading.orderOffset();
    if (!this.hasAdmitted) this.orderOffset = offset;
    return this.supervisor.current();
  }

  private proceed(): void {
    if (!this.barrier.isUp) this.lanes.resumeAll();
    this.consumer?.feed.wake();
  }

  private demand(held: number, bytes: number, requested: number): number {
    if (!this.ownership.isSafe) return 0;
    const share = this.parts.share();
    // What waiting keys hold does not count, or a few of them would starve the others.
    const active = held - this.lanes.heldByWaiting;
    const hasRoom = active + requested <= share.messages / 2 && (bytes < share.bytes || active === 0);
    const wanted = hasRoom && this.lanes.blocked < MAX_BLOCKED_KEYS ? share.messages - active - requested : 0;
    return Math.max(wanted, this.barrier.wanted - requested);
  }

  private admit(delivery: Arrival): void {
    const { route, reading } = this.parts;
    const message = reading.original(delivery.held.message);
    this.hasAdmitted = true;
    if (isBookkeeping(message)) return delivery.settle(ACK);
    const view = (): HeldMessage => this.jobs.view({ message, order: 0 });
    const place = placeOf(route, message, view);
    if ('kind' in place) return void this.turnAway(delivery, view(), place);
    const order = place.version ?? this.orderOffset + delivery.sequence;
    this.lanes.add(place.key, { message, order, delivery, entry: undefined, run: undefined });
  }

  /** A message with no key or no version has no place in any order, so it holds nothing up. */
  private async turnAway(
    delivery: Arrival,
    held: HeldMessage,
    outcome: Outcome & { kind: 'terminate' },
  ): Promise<void> {
    const { context, route } = this.parts;
    try {
      await this.ownership.retryUntilSuccess(() => context.deadLetters.add(held, outcome.reason, outcome.error));
      delivery.settle(outcome);
      context.workers.reportOutcome(route, held, outcome);
    } catch (error) {
      this.fail(error);
    }
  }

  private lanePorts(): KeyQueuePorts<PartitionJob> {
    const { context, route, provisioned, partition, reading } = this.parts;
    const { jobs, store, ownership } = this;
    const { onExhausted, versioned } = route.ordering;
    const window = provisioned.state.config.max_ack_pending!;
    const maxHeld = Math.min(Math.floor(window / 8), MAX_HELD_BY_WAITING_KEY);
    return {
      clock: context.clock,
      policy: { onExhausted, versioned, maxHeld, maxHeldByAll: window / 2 },
      store,
      attempt: (key, job) => jobs.attempt(key, job).catch((error: unknown) => this.faulted(job, error)),
      ack: (job) => jobs.ack(job),
      handBack: (job) => job.delivery!.settle(HAND_BACK),
      deadLetter: (job, { reason, error }) =>
        ownership.retryUntilSuccess(() => context.deadLetters.add(job.run!, reason, error)),
      onWaiting: () => this.consumer!.feed.wake(),
      reportGap: (error) => this.report(error),
      report: (key, job, outcome) => {
        const held = job.run ?? jobs.view(job, key);
        const isParked = outcome?.kind === 'terminate' && (onExhausted === 'park' || outcome.reason === 'parked');
        if (isParked && outcome.reason !== 'parked') {
          context.deadLetters.announce(held, outcome.reason, outcome.error, deadLetterIdOf(job), key);
        }
        // A parked message's attempt record goes when an operator frees the key.
        if (outcome && outcome.kind !== 'retry' && !isParked) held.confirm(true);
        context.workers.reportOutcome(route, held, outcome);
      },
      catchUpCheck: async () => {
        const last = await ownership.retryUntilSuccess(() => reading.lastSequence(partition));
        return () => this.barrier.admittedUpTo >= last;
      },
    };
  }

  /** The pipeline itself failed, which no outcome covers. Only the message's own key waits for that. */
  private faulted(job: PartitionJob, error: unknown): Outcome {
    if (error instanceof PartitionLost || !job.run) throw error;
    this.supervisor.faulted(toError(error), job.run);
    return AFTER_FAULT;
  }

  /** The worker still owns the partition then, so it starts a new stint, behind a new barrier. */
  private fail(error: unknown): void {
    if (!(error instanceof PartitionLost) && !this.stopping.signal.aborted) {
      this.report(
        new Error(`Partition ${this.parts.partition} starts afresh, as ${messageOf(error)}.`, {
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
