import type { Context } from '../../core/context.js';
import type { BackgroundService } from '../../core/runtime/feature.js';
import { Loop } from '../../util/loop.js';
import type { CronJob, CronRoute } from './options.js';
import { describeSchedule, isSameSchedule, Schedule } from './schedule.js';
import type { CronState, CronStore, ScheduleRecord } from './store.js';

/** The longest sleep. It bounds how late a changed schedule, a question or a jump of the clock is noticed. */
const POLL_INTERVAL = 10_000;
/** The longest sleep while a tick waits for a resume, or while the consumer is gone. */
const PAUSED_POLL_INTERVAL = 2000;
/** A schedule that no instance answers for in this time is no longer in use. */
const ANSWER_TIME = 3 * POLL_INTERVAL;
/** A cluster may need this long to show an ack, or another instance's write. */
const MOMENT = 50;
/** After this many refusals with no new tick from another instance, they are not lost races. It is about two seconds. */
const MAX_REFUSALS = 40;
/** A handler that is slower than its schedule skips ticks after every run, which would flood the log. */
const SKIP_LOG_INTERVAL = 60_000;

/**
 * Publishes one handler's ticks. Every instance runs one, and they race for each tick. Each pass decides from what the
 * server holds and from the server's clock, so an instance's own clock only says when to look again.
 *
 * An instance puts its schedule in force when it starts. One whose schedule has been replaced stands by, and asks
 * whether the other is still in use, because a rollback can leave it as the only version without restarting it.
 */
export class TickScheduler implements BackgroundService {
  /** Why the last pass failed, if it did. */
  failure: Error | undefined;
  /** True while it waits for something that only a poll shows: a resume, another instance's ack, or an answer. */
  isWaiting = false;
  /** Resolves when the first pass has ended, and so has stored the schedule unless it failed. */
  readonly firstPass: Promise<void>;
  private readonly schedule: Schedule;
  private readonly loop: Loop;
  private hasBeenInForce = false;
  /** Sets the backoff while a tick is held back. The instance that finishes the last tick is woken at once. */
  private heldPasses = 0;
  private refusals = { handledUpTo: NaN, count: 0 };
  private skipLoggedAt = -Infinity;
  /** The open question, and since when this instance has seen it without a failure that could also stop the answer. */
  private question: { sequence: number; seenAt: number } | undefined;

  constructor(
    private readonly context: Context,
    private readonly store: CronStore,
    readonly route: CronRoute,
    readonly job: CronJob,
    connection: { readonly isConnected: boolean },
  ) {
    this.schedule = new Schedule(job);
    let passEnded: () => void;
    this.firstPass = new Promise((resolve) => (passEnded = resolve));
    const pass = async (): Promise<number> => {
      const delay = await store.stream.use(() => this.pass()).finally(passEnded);
      this.failure = undefined;
      return delay;
    };
    this.loop = new Loop(context.clock, pass, (cause) => {
      this.failure = cause;
      this.question = undefined;
      // The engine reports a lost connection once, so the errors that it causes here are not reported.
      if (!connection.isConnected || context.shutdown.draining.aborted) return;
      this.report(new Error(`A tick of ${route.label} cannot be published: ${cause.message}.`, { cause }));
    });
    this.loop.wake();
  }

  wake(): void {
    this.heldPasses = 0;
    this.loop.wake();
  }

  reconnected(): void {
    this.question = undefined;
    this.loop.wake();
  }

  drain(): void {
    void this.loop.stop();
  }

  /** Returns the milliseconds until the next pass. */
  private async pass(): Promise<number> {
    const { shutdown, timings } = this.context;
    const state = await this.store.read(this.job.name);
    this.isWaiting = !state;
    if (shutdown.draining.aborted) return Infinity;
    // The handler's worker recreates a consumer that is gone.
    if (!state) return timings.pollInterval(PAUSED_POLL_INTERVAL);
    const record = state.record?.value;
    if (!record) return this.putInForce(state, state.now);
    if (!isSameSchedule(record, this.job)) {
      return this.hasBeenInForce ? this.standBy(state, record) : this.putInForce(state, state.now);
    }
    this.hasBeenInForce = true;
    if (record.lastUsedAt !== undefined) return this.write(state, { ...record, lastUsedAt: undefined });
    return this.publishIfDue(state, record);
  }

  private async publishIfDue(state: CronState, record: ScheduleRecord): Promise<number> {
    const { timings } = this.context;
    const { now, handledUpTo, heldBy } = state;
    const first = this.schedule.after(handledUpTo);
    if (first > now) return Math.min(first - now, timings.pollInterval(POLL_INTERVAL));
    this.isWaiting = heldBy !== undefined;
    if (heldBy === 'last tick') this.store.ackReplaced(this.job.name, state);
    if (heldBy) {
      const longest = heldBy === 'pause' ? PAUSED_POLL_INTERVAL : POLL_INTERVAL;
      return timings.pollInterval(Math.min(MOMENT * 2 ** this.heldPasses++, longest, this.schedule.after(now) - now));
    }
    this.heldPasses = 0;
    const dueAt = this.schedule.toRun(handledUpTo, now);
    const isWritten = await (dueAt === undefined
      ? this.store.writeRecord(this.job.name, { ...record, since: now }, state)
      : this.store.publishTick(this.job.name, dueAt, state));
    if (!isWritten) this.countRefusal(handledUpTo);
    else if (dueAt !== first) this.logSkipped(first, dueAt ?? now);
    return this.readAgain(isWritten);
  }

  private standBy(state: CronState, record: ScheduleRecord): number | Promise<number> {
    const { clock, timings } = this.context;
    const { now } = state;
    const { sequence, writtenAt } = state.record!;
    const poll = timings.pollInterval(POLL_INTERVAL);
    if (record.lastUsedAt === undefined) {
      const askAt = Math.min(writtenAt + poll, this.schedule.after(writtenAt));
      return askAt > now ? Math.min(askAt - now, poll) : this.write(state, { ...record, lastUsedAt: writtenAt });
    }
    this.isWaiting = true;
    if (this.question?.sequence !== sequence) this.question = { sequence, seenAt: clock.now() };
    const left = this.question.seenAt + ANSWER_TIME - clock.now();
    // This schedule's ticks since the other was last in use count as missed, so that the wait loses none.
    return left > 0 ? Math.min(left, poll) : this.putInForce(state, record.lastUsedAt);
  }

  private async putInForce(state: CronState, since: number): Promise<number> {
    const { job, route } = this;
    if (!(await this.store.writeRecord(job.name, { ...job, since }, state))) return this.readAgain(false);
    this.hasBeenInForce = true;
    const former = state.record?.value;
    if (state.record && !former) {
      this.report(new Error(`The stored schedule of ${route.label} was corrupt. Its ticks resume from now.`));
    }
    const change = former ? `, and no longer at ${describeSchedule(former)}` : '';
    this.context.notifier.log('log', `${route.label} now runs at ${describeSchedule(job)}${change}.`);
    return 0;
  }

  private async write(state: CronState, record: ScheduleRecord): Promise<number> {
    return this.readAgain(await this.store.writeRecord(this.job.name, record, state));
  }

  private async readAgain(wasFirst: boolean): Promise<number> {
    if (!wasFirst) await this.context.timings.pause(MOMENT, this.context.shutdown.draining);
    return 0;
  }

  private countRefusal(handledUpTo: number): void {
    if (this.refusals.handledUpTo !== handledUpTo) this.refusals = { handledUpTo, count: 0 };
    if (++this.refusals.count < MAX_REFUSALS) return;
    throw new Error(
      `stream ${this.store.stream.name} keeps refusing it as a duplicate. Set its duplicate window to 1s`,
    );
  }

  private logSkipped(from: number, until: number): void {
    const { clock, notifier } = this.context;
    if (clock.now() - this.skipLoggedAt < SKIP_LOG_INTERVAL) return;
    this.skipLoggedAt = clock.now();
    const period = `from ${new Date(from).toISOString()} until ${new Date(until).toISOString()}`;
    notifier.log('warn', `${this.route.label} skips the ticks that it missed ${period}. See its \`missed\` option.`);
  }

  private report(error: Error): void {
    this.context.notifier.report(error, { source: 'cron', consumer: this.route.consumer });
  }
}
