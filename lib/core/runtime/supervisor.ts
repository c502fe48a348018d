import type { ConsumerState, Feed, FeedListener, NewStream, StreamConfig } from '../../broker/broker.js';
import type { HeldMessage } from '../delivery/held-message.js';
import { type ConsumerPlan, createConsumer, placeOf } from '../topology/consumers.js';
import { isAtLeast } from '../topology/server-version.js';
import { isSameStream, KEEPS_CREATED } from '../topology/stream-time.js';
import { createStreamIfMissing } from '../topology/streams.js';
import { Ticker } from '../../util/clock.js';
import { NANOS_PER_MILLI, toNanos } from '../../util/duration.js';
import { messageOf } from '../../util/error-text.js';
import type { StartAt } from '../config/route-options.js';
import type { Context } from '../context.js';
import type { ControlStore } from '../storage/control-store.js';
import type { Interruptions } from './interruptions.js';

/** While messages flow, the consumer's position and settings are read this often. */
const REFRESH_INTERVAL = 2000;

/** An existing consumer, and the data that is needed to recreate it. */
export interface Provisioned {
  readonly plan: ConsumerPlan;
  readonly state: ConsumerState;
  /** When the consumer's stream was created. */
  readonly streamCreated: string;
  /** Set if the stream is declared, so that the transport may recreate it. */
  readonly streamConfig: NewStream | undefined;
  readonly isResettable?: boolean;
}

/** Watches one consumer on the server, reports what happens to it, and recreates it if it is deleted. */
export class Supervisor {
  state: ConsumerState;
  private feed: Feed | undefined;
  private isBusy = (): boolean => false;
  private streamCreated: string;
  private resumeAt: StartAt;
  private sawMessages = false;
  private wasInterrupted = false;
  /** The last reset by an operator before the current series of messages. */
  private knownReset: Promise<number> | undefined;
  private sawReset = false;
  private repairing: Promise<number> | undefined;
  private readonly refresher: Ticker;

  constructor(
    private readonly context: Context,
    private readonly control: ControlStore,
    private readonly provisioned: Provisioned,
    /** Set if the handler has other consumers, which share it. */
    private readonly interruptions?: Interruptions,
  ) {
    this.state = provisioned.state;
    this.streamCreated = provisioned.streamCreated;
    this.resumeAt = placeOf(provisioned.state);
    this.refresher = new Ticker(
      context.clock,
      () => REFRESH_INTERVAL,
      () => this.refresh(),
    );
  }

  /** The consumer name of the handler, even if this consumer belongs to one broadcast instance. */
  get name(): string {
    return this.provisioned.plan.instanceOf ?? this.state.name;
  }

  /** The data that another supervisor needs to continue from this one's latest state. */
  get latest(): Provisioned {
    return { ...this.provisioned, state: this.state, streamCreated: this.streamCreated };
  }

  /** The shortest time that the server may wait for an ack, in milliseconds. */
  get ackWait(): number {
    const { ack_wait: ackWait, backoff = [] } = this.state.config;
    return Math.min(ackWait!, ...backoff) / NANOS_PER_MILLI;
  }

  get backoff(): number[] | undefined {
    const { backoff } = this.state.config;
    return backoff?.length ? backoff.map((nanos) => nanos / NANOS_PER_MILLI) : undefined;
  }

  get maxAckPending(): number {
    return this.state.config.max_ack_pending!;
  }

  get maxDeliver(): number {
    const limit = this.state.config.max_deliver ?? -1;
    return limit > 0 ? limit : Infinity;
  }

  open(listener: FeedListener, isBusy: () => boolean): Feed {
    this.isBusy = isBusy;
    this.feed = this.context.broker.consume(this.provisioned.state, listener);
    return this.feed;
  }

  close(): void {
    this.feed = undefined;
    this.refresher.stop();
  }

  active(): void {
    if (this.sawReset || !this.knownReset) {
      this.knownReset = this.lastReset();
      this.sawReset = false;
    }
    this.sawMessages = true;
    this.refresher.start();
  }

  interrupted(error: Error): void {
    const { notifier } = this.context;
    const consumer = this.state.name;
    if (this.interruptions?.isNew(consumer, error) ?? true) notifier.report(error, { source: 'consumer', consumer });
    if (!this.wasInterrupted) notifier.emit('consumerInterrupted', { consumer, error });
    this.wasInterrupted = true;
  }

  resumed(): void {
    this.wasInterrupted = false;
    this.context.notifier.log('log', `Consumer ${this.state.name} resumed.`);
    this.context.notifier.emit('consumerResumed', { consumer: this.state.name });
  }

  settlementFailed(error: Error): void {
    this.context.notifier.report(error, { source: 'ack', consumer: this.state.name });
  }

  faulted(error: Error, held: HeldMessage): void {
    this.context.notifier.reporter('consumer')(error, held);
  }

  repair(): Promise<number> {
    return (this.repairing ??= this.restore()
      .catch((error: unknown) => {
        this.reportProblem(`could not be restored: ${messageOf(error)}`);
        return 0;
      })
      .finally(() => (this.repairing = undefined)));
  }

  /** Reads the consumer's current state. Returns true if the consumer exists. */
  async reread(): Promise<boolean> {
    const state = await this.context.broker.consumer(this.state.stream, this.state.name);
    if (!state) return false;
    // Another worker may have recreated the stream and the consumer while this one had no open pull to notice it.
    if (state.created !== this.state.created) await this.rereadStream();
    this.adopt(state);
    return true;
  }

  /** Returns the consumer's current state. If the consumer is gone, it tries to recreate it and then rejects. */
  async current(): Promise<ConsumerState> {
    if (await this.reread()) return this.state;
    await this.repair();
    throw new Error(`Consumer ${this.state.name} was gone.`);
  }

  private async restore(): Promise<number> {
    const { broker, notifier, shutdown } = this.context;
    const { plan, streamConfig } = this.provisioned;
    const { created } = this.state;
    if (await this.reread()) {
      if (this.state.created === created) await this.followCreated();
      // The reset record is read because a consumer that was moved back looks like one that has lost its last acks.
      this.sawReset = this.knownReset !== undefined && (await this.lastReset()) > (await this.knownReset);
      return this.sawReset ? Infinity : this.state.deliveredUpTo;
    }
    this.feed?.disown(Infinity);
    if (shutdown.draining.aborted) return 0;
    if (streamConfig) await createStreamIfMissing(broker, streamConfig);
    const { retention } = await this.rereadStream();
    if (plan.options.bind) throw new Error('it is gone, and a bound consumer is never created');
    // A work queue holds only unsettled messages, and allows no other start position.
    this.adopt(await createConsumer(broker, plan, retention === 'workqueue' ? 'first' : this.resumeAt));
    notifier.log('warn', `Consumer ${plan.name} was gone and has been made again.`);
    return this.state.deliveredUpTo;
  }

  private async lastReset(): Promise<number> {
    if (!this.provisioned.isResettable) return 0;
    return this.control.lastReset(this.name).catch((error: unknown) => {
      this.reportProblem(`may have been reset, which could not be read: ${messageOf(error)}`);
      return 0;
    });
  }

  private async rereadStream(): Promise<StreamConfig> {
    const stream = await this.context.broker.stream(this.state.stream);
    if (!stream) throw new Error(`its stream ${this.state.stream} is gone, and is not declared here`);
    if (!isSameStream(stream, this.streamCreated)) {
      this.resumeAt = 'first';
      this.feed?.disown(toNanos(Date.parse(stream.created)));
    }
    this.streamCreated = stream.created;
    return stream.config;
  }

  /**
   * Updates the stream's `created` time after a server restart. The surviving consumer proves that the stream is the
   * same, which the stream's messages may not show later.
   */
  private async followCreated(): Promise<void> {
    const { broker } = this.context;
    if (this.state.isReplicated) return;
    const { stream: name, now } = this.state;
    const stream = await broker.stream(name);
    if (!stream || isAtLeast(stream.serverVersion, KEEPS_CREATED)) return;
    if (Date.parse(stream.created) < now) this.streamCreated = stream.created;
  }

  private refresh(): boolean {
    this.reread().catch((error: unknown) => this.reportProblem(`could not be read: ${messageOf(error)}`));
    const again = this.sawMessages || this.isBusy();
    this.sawMessages = false;
    return again;
  }

  private adopt(state: ConsumerState): void {
    this.state = state;
    this.resumeAt = placeOf(state);
    this.feed?.reconfigure(state);
  }

  private reportProblem(problem: string): void {
    if (!this.feed) return;
    const consumer = this.state.name;
    this.context.notifier.report(new Error(`Consumer ${consumer} ${problem}.`), {
      source: 'consumer',
      consumer,
    });
  }
}
