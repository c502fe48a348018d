import { formatDuration } from '../../util/duration.js';
import { Schedule } from './schedule.js';
import type { CronState } from './store.js';

/** The schedule of a `@JetStreamCron` handler. During a deploy, it is the one that is in force. */
export interface CronStatus {
  /** The handler's `name` option. */
  name: string;
  /** The cron expression. */
  expression: string;
  /** The time zone in which the expression is read. */
  timeZone: string;
  /** What happens to missed ticks. */
  missed: 'latest' | 'skip' | 'all';
  /** When the last published tick was due. It may still be running. It is `null` before the first tick. */
  lastTickAt: Date | null;
  /** The next tick that is not due yet. It is `null` if there is none. */
  nextTickAt: Date | null;
  /** When the oldest tick was due that is neither published nor skipped yet. It is `null` if there is none. */
  overdueSince: Date | null;
}

/** @internal Returns `undefined` until an instance has stored the schedule. */
export function toCronStatus(name: string, { now, record, lastTick, handledUpTo }: CronState): CronStatus | undefined {
  if (!record?.value) return undefined;
  const { expression, timeZone, missed } = record.value;
  const schedule = new Schedule(record.value);
  const first = schedule.after(handledUpTo);
  const next = first > now ? first : schedule.after(now);
  return {
    name,
    expression,
    timeZone,
    missed,
    lastTickAt: lastTick ? new Date(lastTick.dueAt) : null,
    nextTickAt: next < Infinity ? new Date(next) : null,
    overdueSince: first <= now ? new Date(first) : null,
  };
}

/** @internal Returns the milliseconds for which the oldest unpublished tick has been due, or 0. */
export function overdueFor({ overdueSince }: CronStatus, { now }: CronState): number {
  return overdueSince ? now - overdueSince.getTime() : 0;
}

/** @internal Returns the start of a sentence about a tick that has been due for `stallAfter`, if there is one. */
export function overdueTick(status: CronStatus, state: CronState, stallAfter: number): string | undefined {
  if (!status.overdueSince || overdueFor(status, state) < stallAfter) return undefined;
  return `The tick of ${status.name} that was due at ${status.overdueSince.toISOString()} is overdue`;
}

/** @internal Returns a sentence if the server's clock has been set back past ticks, which never run twice. */
export function clockSetBack(name: string, { now, handledUpTo }: CronState, stallAfter: number): string | undefined {
  if (handledUpTo - now < stallAfter) return undefined;
  return (
    `The server's clock was set back by at least ${formatDuration(stallAfter)}, so ${name} has no tick until after ` +
    `${new Date(handledUpTo).toISOString()}. To resume now, purge its two subjects; see docs/cron.md.`
  );
}
