import { Cron } from 'croner';

/** The payload of a `@JetStreamCron` handler. */
export interface CronTick {
  /** The handler's `name` option. */
  name: string;
  /** When the tick was due, as an ISO 8601 time in UTC. It stays the same when the tick runs late or is retried. */
  dueAt: string;
}

/** What happens to ticks that could not be published when they were due. */
export type MissedTicks = 'latest' | 'skip' | 'all';

/** What decides a handler's ticks. A change to any of it starts a new schedule. */
export interface ScheduleDefinition {
  readonly expression: string;
  readonly timeZone: string;
  readonly missed: MissedTicks;
}

/** With `missed: 'all'`, only this many of the newest missed ticks run. */
export const MAX_MISSED = 1000;
/** With `missed: 'skip'`, a tick that is later than this counts as missed. It outlasts a leader election. */
export const SKIP_AFTER = 10_000;

/** The times of one handler's ticks, in milliseconds. It reads no clock. */
export class Schedule {
  private readonly cron: Cron;
  /** The start of the last window of `MAX_MISSED` ticks. Finding it takes 50 ms, too long to repeat for each tick. */
  private window = { latest: NaN, oldest: NaN };

  /** @throws if the expression is invalid. An unknown time zone fails on first use. */
  constructor(readonly definition: ScheduleDefinition) {
    // Without a callback, croner only calculates, and starts no timer.
    this.cron = new Cron(definition.expression, {
      timezone: definition.timeZone,
      mode: '5-or-6-parts',
      // @nestjs/schedule accepts steps such as `0/5`.
      sloppyRanges: true,
      // `30 2,14 * * *` then behaves like `30 2 * * *` when the clocks change.
      fixedTimeRule: 'no-wildcard',
    });
  }

  /** Returns the first tick after that time, or `Infinity` if there is none. */
  after(time: number): number {
    return this.cron.nextRun(new Date(time))?.getTime() ?? Infinity;
  }

  /** Returns which of the ticks after `handledUpTo` and up to `now` runs first, if any of them runs. */
  toRun(handledUpTo: number, now: number): number | undefined {
    const { missed } = this.definition;
    const first = this.after(handledUpTo);
    if (first > now) return undefined;
    const latest = this.after(first) > now ? first : this.earlier(1, now);
    if (missed === 'skip') return now - latest <= SKIP_AFTER ? latest : undefined;
    if (missed === 'latest' || first === latest) return latest;
    if (this.window.latest !== latest) this.window = { latest, oldest: this.earlier(MAX_MISSED, now) };
    return Math.max(first, this.window.oldest);
  }

  /** Returns the oldest of the last `count` ticks up to that time. */
  private earlier(count: number, time: number): number {
    return this.cron
      .previousRuns(count, new Date(time + 1))
      .at(-1)!
      .getTime();
  }
}

export function isSameSchedule(a: ScheduleDefinition, b: ScheduleDefinition): boolean {
  return a.expression === b.expression && a.timeZone === b.timeZone && a.missed === b.missed;
}

export function describeSchedule({ expression, timeZone }: ScheduleDefinition): string {
  return `'${expression}' in ${timeZone}`;
}
