import { BrokerError, failedWith } from '../../broker/broker.js';
import type { Context } from '../../core/context.js';
import { carrierSubject } from '../../core/topology/names.js';
import { finishesWithin } from '../../util/clock.js';
import { covers } from '../../util/subject.js';
import { refuseOld, refuseUnfitMessage, refuseUnfitStream } from './refusals.js';
import type { TimerChange, TimerResult } from './timer-change.js';
import { type StreamReading, TimerSlot } from './timer-slot.js';
import { TimerStreams } from './timer-streams.js';
import type { Timing } from './timing.js';
import { TtlSupport } from './ttl-support.js';

const CHECK_LIFETIME = 5000;
const MAX_STREAMS = 100;

type Option = Timing['option'];

interface Timed {
  readonly subject: string;
  readonly id: string;
  readonly timing?: Timing | undefined;
}

/**
 * Finds the place for a message that is delayed or expires. It checks the stream first, because a server acks many such
 * messages that it will never deliver or never expire.
 */
export class Schedules {
  readonly streams: TimerStreams;
  /** The streams that passed the check. A failure is not cached, so that a fixed stream works at once. */
  private readonly checked = { schedules: new Map<string, StreamReading>(), ttl: new Map<string, StreamReading>() };
  private reading: Promise<unknown> | undefined;
  private readonly ttl: TtlSupport;

  constructor(private readonly context: Context) {
    this.streams = new TimerStreams(context);
    this.ttl = new TtlSupport(context.broker, context.clock);
  }

  /** Returns the wall-clock time, by which the server decides what is due. */
  now(): number {
    return this.context.timings.timeOfDay();
  }

  /**
   * Checks a message whose stream cannot be looked up now. It sends no request.
   *
   * @throws BrokerError if the server is likely to be too old.
   */
  checkServer({ timing }: Timed): void {
    if (timing) refuseOld(timing.option, this.context.broker.likelyVersion);
  }

  /** Returns true if the message has only a `ttl`, and `checkTtl` has yet to pass its stream. */
  needsTtlCheck({ subject, timing }: Timed): boolean {
    return timing?.option === 'ttl' && !this.ttl.isKnownToWork(subject);
  }

  /** @throws BrokerError if the server that holds the subject's stream would ignore `ttl`. */
  async checkTtl(subject: string, timeout: number): Promise<void> {
    refuseOld('ttl', await this.ttl.versionFor(subject, timeout));
  }

  /**
   * Returns the subject to publish on: the carrier subject for a delayed message, or else the message's own. It rejects
   * with the broker's errors. A timer is sent with `changeTimer` instead.
   */
  async subjectFor({ subject, id, timing }: Timed): Promise<string> {
    if (timing?.dueAt === undefined) return subject;
    const { state } = await this.streamFor(subject, timing);
    return carrierSubject(state.config.name, subject, id);
  }

  /** Makes one try to set or cancel a timer. It rejects with the broker's errors. */
  async changeTimer(change: TimerChange, deadline: number): Promise<TimerResult> {
    const { context } = this;
    const { subject, timing } = change.message;
    const result = this.streamFor(subject, timing!).then((reading) =>
      change.apply(new TimerSlot(context, reading, subject, timing!.timer!, deadline)),
    );
    if (await finishesWithin(context.clock, Math.max(0, deadline - context.clock.now()), result)) return result;
    throw new BrokerError('unavailable', 'the server did not finish changing the timer in time');
  }

  /** Checks a message for the outbox, where the server's own refusal would come only after the commit. */
  async check(message: Timed): Promise<void> {
    try {
      if (message.timing) await this.streamFor(message.subject, message.timing);
    } catch (error) {
      if (!failedWith(error, 'refused')) this.checkServer(message);
      throw error;
    }
  }

  private async streamFor(subject: string, timing: Timing): Promise<StreamReading> {
    const reading = await this.streamOf(subject, timing.option);
    refuseOld(timing.option, reading.state.serverVersion);
    refuseUnfitMessage(reading.state.config, timing, this.now());
    return reading;
  }

  private async streamOf(subject: string, option: Option): Promise<StreamReading> {
    // A burst of publishes shares one read. Only the caller that started the read reports its failure.
    if (this.reading && !this.known(subject, option)) await Promise.allSettled([this.reading]);
    const known = this.known(subject, option);
    if (known) return known;
    const reading = this.readAndCheck(subject, option).finally(() => (this.reading = undefined));
    this.reading = reading;
    return reading;
  }

  private cacheFor(option: Option): Map<string, StreamReading> {
    return option === 'ttl' ? this.checked.ttl : this.checked.schedules;
  }

  private known(subject: string, option: Option): StreamReading | undefined {
    for (const reading of this.cacheFor(option).values()) {
      const isFresh = this.context.clock.now() < reading.answeredAt + CHECK_LIFETIME;
      if (isFresh && reading.state.config.subjects.some((filter) => covers(filter, subject))) return reading;
    }
    return undefined;
  }

  private async readAndCheck(subject: string, option: Option): Promise<StreamReading> {
    const { broker, clock } = this.context;
    const [name] = await broker.streamsFor(subject);
    const askedAt = clock.now();
    const state = name === undefined ? undefined : await broker.stream(name);
    if (!state) throw new BrokerError('no-responders', `no stream holds ${subject}`);
    const reading = { state, askedAt, answeredAt: clock.now() };
    refuseOld(option, state.serverVersion);
    await refuseUnfitStream(broker, state.config, option);
    const checked = this.cacheFor(option);
    if (checked.size >= MAX_STREAMS) checked.clear();
    checked.set(state.config.name, reading);
    return reading;
  }
}
