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
  /**
   * Consecutive ticks, oldest first, from the last search for missed ones. Listing `MAX_MISSED` ticks blocks the process
   * for 50 ms, so doing that for each tick would keep many late schedules from ever catching up.
   */
  private recent: number[] = [];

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
    if (missed === 'all') return this.oldestKept(first, now);
    const latest = this.after(first) > now ? first : this.lastTicks(1, now)[0]!;
    return missed === 'latest' || now - latest <= SKIP_AFTER ? latest : undefined;
  }

  /** Returns the oldest of the newest `MAX_MISSED` ticks from `first` up to `now`. */
  private oldestKept(first: number, now: number): number {
    const known = this.recent.filter((at) => at >= first && at <= now);
    const ticks = known[0] === first || known.length === MAX_MISSED ? known : [first];
    let next = this.after(ticks.at(-1)!);
    for (let added = 0; next <= now && added < MAX_MISSED; added++, next = this.after(next)) ticks.push(next);
    this.recent = next <= now ? this.lastTicks(MAX_MISSED, now) : ticks.slice(-MAX_MISSED);
    return this.recent[0]!;
  }

  /** Returns the last `count` ticks up to that time, oldest first. */
  private lastTicks(count: number, time: number): number[] {
    return this.cron
      .previousRuns(count, new Date(time + 1))
      .map((at) => at.getTime())
      .reverse();
  }
}

export function isSameSchedule(a: ScheduleDefinition, b: ScheduleDefinition): boolean {
  return a.expression === b.expression && a.timeZone === b.timeZone && a.missed === b.missed;
}

export function describeSchedule({ expression, timeZone }: ScheduleDefinition): string {
  return `'${expression}' in ${timeZone}`;
}
