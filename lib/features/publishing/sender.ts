import { ApiCode, BrokerError, failedWith } from '../../broker/broker.js';
import { finishesWithin, pauseAfter, sleep } from '../../util/clock.js';
import { clamp, formatDuration } from '../../util/duration.js';
import { messageOf } from '../../util/error-text.js';
import { IdleWaiters } from '../../util/idle-waiters.js';
import { show } from '../../util/text.js';
import type { PublishingContext } from './context.js';
import { LostStreams } from './lost-streams.js';
import type { Outgoing } from './outgoing.js';
import { PublishError, type PublishErrorCode, type PublishResult } from './publish-error.js';
import { refusalOf } from '../scheduling/refusals.js';
import { TimerChange } from '../scheduling/timer-change.js';
import { TimerTurns } from '../scheduling/timer-turns.js';
import { Slots } from './slots.js';

export const MAX_IN_FLIGHT = 512;
const MAX_IN_FLIGHT_BYTES = 16 * 1024 * 1024;
/** The time that pending publishes still get at shutdown, if handlers have used up `shutdownTimeout`. */
const MIN_SHUTDOWN_WAIT = 1000;
/** The pause between tries stops growing before this many tries. */
const MAX_PAUSE_STEPS = 10;
/** The longest time for which a lookup of a stream's server holds up publishes. */
const TTL_CHECK_TIMEOUT = 2000;
export const MAX_PENDING = 100_000;
export const MAX_PENDING_BYTES = 256 * 1024 * 1024;

/** Sends messages with backpressure, retries each under the same id, and finishes them before the connection closes. */
export class Sender {
  private readonly slots = new Slots(MAX_IN_FLIGHT, MAX_IN_FLIGHT_BYTES);
  /** A change of a timer can wait long for its reads. In the same slots, a burst would hold up every other publish. */
  private readonly timerSlots = new Slots(MAX_IN_FLIGHT, MAX_IN_FLIGHT_BYTES);
  private readonly timerTurns = new TimerTurns();
  private readonly lostStreams: LostStreams;
  /** The pause after each number of tries. It is cleared when nothing is pending, so that the jitter changes. */
  private readonly pauses = new Map<number, number>();
  private lastAnswer: Promise<string | undefined> = Promise.resolve(undefined);
  /** Set while messages wait behind a `ttl` check. It resolves when the last of them may be sent. */
  private lastTurn: Promise<unknown> | undefined;
  private pending = 0;
  private pendingBytes = 0;
  private calls = 0;
  private isReady = false;
  private closed = false;
  private readonly idle = new IdleWaiters(() => this.calls === 0);

  constructor(private readonly context: PublishingContext) {
    this.lostStreams = new LostStreams(context);
    context.connection.finishBeforeClose(() => this.finish());
  }

  /** Keeps the connection open for a series of sends. */
  async keepOpen<T>(work: () => Promise<T>): Promise<T> {
    this.calls++;
    try {
      return await work();
    } finally {
      this.calls--;
      this.idle.check();
    }
  }

  send(message: Outgoing): Promise<PublishResult> {
    const { interceptors } = this.context;
    return interceptors.isEmpty
      ? this.trace(message)
      : interceptors.around('publish', message, (final) => this.trace(final));
  }

  /** Returns true if the timer was stopped. No interceptor or span sees a cancellation, as it is no message. */
  async cancel(message: Outgoing): Promise<boolean> {
    const change = new TimerChange(message);
    await this.sendWithinLimits(message, change);
    if (change.displacement !== 'unknown') return change.displacement === 'stopped';
    const reason = 'it fell due before the server answered. It no longer waits, but it may have fired';
    throw failure('timeout', message, reason);
  }

  private trace(message: Outgoing): Promise<PublishResult> {
    const { tracer } = this.context;
    return tracer ? tracer.send(message, (traced) => this.sendWithinLimits(traced)) : this.sendWithinLimits(message);
  }

  private async sendWithinLimits(
    message: Outgoing,
    change = message.timing?.timer === undefined ? undefined : new TimerChange(message),
  ): Promise<PublishResult> {
    if (this.closed) throw failure('closed', message, 'the application has shut down');
    if (this.pending >= MAX_PENDING || this.pendingBytes + message.size > MAX_PENDING_BYTES) {
      const waiting = `${this.pending} messages (${this.pendingBytes} bytes) are waiting already`;
      throw failure('overloaded', message, `${waiting}. Await earlier publishes, or use publishMany`);
    }
    const { clock, publishTimeout } = this.context;
    const deadline = clock.now() + publishTimeout;
    this.pending++;
    this.pendingBytes += message.size;
    const turn = change && this.timerTurns.take(`${message.subject} ${message.timing!.timer}`);
    const slots = change ? this.timerSlots : this.slots;
    try {
      // An earlier change ends by its own deadline, which is before this one's.
      if (turn?.earlier) await turn.earlier;
      const slot = slots.take(message.size);
      if (slot) await slot;
      if (!this.isReady) await this.awaitReady(message, deadline);
      if (this.lastTurn ?? this.needsTtlCheck(message)) return await this.storeInTurn(message, deadline, change);
      return await this.store(message, deadline, change);
    } finally {
      if (--this.pending === 0 && this.pauses.size > 0) this.pauses.clear();
      this.pendingBytes -= message.size;
      slots.release(message.size);
      turn?.end();
    }
  }

  private async awaitReady(message: Outgoing, deadline: number): Promise<void> {
    const { clock, connection, publishTimeout } = this.context;
    const { backgroundStart } = connection;
    const timeout = Math.max(0, deadline - clock.now());
    try {
      if (backgroundStart) await backgroundStart.waitFor('streams', timeout);
      if (backgroundStart || (await finishesWithin(clock, timeout, connection.ready()))) this.isReady = true;
    } catch (error) {
      if (backgroundStart && failedWith(error, 'unavailable')) {
        const reason = `it was not sent within ${formatDuration(publishTimeout)} (${messageOf(error)})`;
        throw failure('timeout', message, reason, error);
      }
      throw failure('closed', message, `the transport did not start (${messageOf(error)})`, error);
    }
  }

  private needsTtlCheck(message: Outgoing): boolean {
    return message.timing !== undefined && this.isReady && this.context.schedules.needsTtlCheck(message);
  }

  /** Stores the message after the `ttl` checks of itself and of all earlier messages, so that none overtakes another. */
  private async storeInTurn(message: Outgoing, deadline: number, change?: TimerChange): Promise<PublishResult> {
    const { clock, schedules } = this.context;
    const earlier = this.lastTurn;
    let endTurn!: () => void;
    const turn = (this.lastTurn = new Promise<void>((resolve) => (endTurn = resolve)));
    try {
      await earlier;
      if (this.needsTtlCheck(message)) {
        await schedules.checkTtl(message.subject, clamp((deadline - clock.now()) / 2, 0, TTL_CHECK_TIMEOUT));
      }
      // The ack is not awaited here, so the turn ends as soon as the message is sent.
      return this.store(message, deadline, change);
    } catch (error) {
      throw failure('refused', message, messageOf(error), error);
    } finally {
      if (this.lastTurn === turn) this.lastTurn = undefined;
      endTurn();
    }
  }

  private async store(message: Outgoing, deadline: number, change?: TimerChange): Promise<PublishResult> {
    const { broker, clock, publishTimeout, schedules } = this.context;
    const { id, data, headers, size, timing } = message;
    let lastError: unknown = new Error(this.isReady ? 'it waited behind other messages' : 'not connected to NATS');
    for (let tries = 1; this.isReady && clock.now() < deadline; tries++) {
      if (size > broker.maxPayload) throw tooLarge(message, broker.maxPayload);
      try {
        if (change) return { id, ...(await schedules.changeTimer(change, deadline)), duplicate: false };
        const subject = timing?.dueAt === undefined ? message.subject : await this.scheduleSubjectOf(message, deadline);
        const { stream, sequence, duplicate } = await broker.publish(subject, data, headers, deadline - clock.now());
        // If the id was generated here, a duplicate can only be an earlier try of this publish.
        return { id, stream, sequence, duplicate: duplicate && !message.idIsOurs };
      } catch (error) {
        await this.throwIfFinal(message, error, deadline);
        lastError = error;
        await sleep(clock, clamp(deadline - clock.now(), 0, this.pauseAfter(tries)));
      }
    }
    const waited = `no ack within ${formatDuration(publishTimeout)} (${messageOf(lastError)})`;
    const advice = change
      ? 'It may have taken effect; to be safe, make the same call again'
      : 'It may have been stored; to be safe, publish it again under the same id';
    throw failure('timeout', message, `${waited}. ${advice}`, lastError);
  }

  /**
   * Returns the pause before a retry. Publishes share their jitter, so that those that failed together are resent in
   * order.
   */
  private pauseAfter(tries: number): number {
    const step = Math.min(tries, MAX_PAUSE_STEPS);
    if (!this.pauses.has(step)) this.pauses.set(step, pauseAfter(step));
    return this.pauses.get(step)!;
  }

  private async scheduleSubjectOf(message: Outgoing, deadline: number): Promise<string> {
    const { clock, schedules } = this.context;
    const subject = schedules.subjectFor(message);
    if (await finishesWithin(clock, Math.max(0, deadline - clock.now()), subject)) return subject;
    throw new BrokerError('unavailable', 'the server did not say which stream holds the subject');
  }

  private async throwIfFinal(message: Outgoing, error: unknown, deadline: number): Promise<void> {
    const reason = refusalOf(error);
    if (failedWith(error, ApiCode.messageTooLarge, ApiCode.headersTooLarge)) {
      throw failure(
        'too-large',
        message,
        `it is ${message.size} bytes with its headers, and the stream says: ${reason}`,
        error,
      );
    }
    if (failedWith(error, 'closed')) throw failure('closed', message, reason, error);
    if (!failedWith(error, 'unavailable', 'no-responders')) throw failure('refused', message, reason, error);
    // A lost connection explains the error. The stream lookup below is skipped, because its answers would reorder the
    // retries.
    if (!this.context.connection.isConnected) return;
    const { clock } = this.context;
    // The server answers in any order, so each answer waits for those before it, which keeps the retries in order.
    const answer = this.whyNoStream(message.subject);
    const missing = (this.lastAnswer = this.lastAnswer.then(() => answer));
    const why = (await finishesWithin(clock, Math.max(0, deadline - clock.now()), missing)) && (await missing);
    if (why) throw failure('no-stream', message, why, error);
  }

  /**
   * Returns why no stream takes the subject, or `undefined` if another try may succeed. It recreates a declared stream
   * that is gone, and never rejects.
   */
  private async whyNoStream(subject: string): Promise<string | undefined> {
    // A stream that is electing a leader does not answer, just like a missing one. If the lookup fails, the next try
    // fails too.
    const streams = await this.context.broker.streamsFor(subject).catch(() => undefined);
    if (streams?.length !== 0) return undefined;
    try {
      if (await this.lostStreams.recreateFor(subject)) return undefined;
      return "no stream holds this subject. Declare one in JetStreamModule's `streams`";
    } catch (error) {
      if (!failedWith(error, 'refused', 'denied')) return undefined;
      return `its declared stream is gone, and could not be recreated: ${error.message}`;
    }
  }

  private async finish(): Promise<void> {
    const { clock, notifier, settings, shutdown } = this.context;
    const timeout = Math.max(MIN_SHUTDOWN_WAIT, shutdown.beganAt + settings.shutdownTimeout - clock.now());
    const finished = await finishesWithin(clock, timeout, this.idle.wait());
    this.closed = true;
    if (!finished)
      notifier.report(new Error(`${Math.max(this.pending, this.calls)} publish(es) were unconfirmed at shutdown.`), {
        source: 'shutdown',
      });
  }
}

export function failure(code: PublishErrorCode, message: Outgoing, reason: string, cause?: unknown): PublishError {
  const { subject, timing } = message;
  const action = timing?.option === 'cancel' ? `cancel the timer ${show(timing.timer)} of` : 'publish to';
  const error = new PublishError(code, `Cannot ${action} ${subject}: ${reason}.`, cause ? { cause } : undefined);
  error.id = message.id;
  return error;
}

export function tooLarge(message: Outgoing, maxPayload: number): PublishError {
  const reason = `it is ${message.size} bytes with its headers, and the server's max_payload is ${maxPayload}`;
  return failure('too-large', message, reason);
}
