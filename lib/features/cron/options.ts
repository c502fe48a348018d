import type { Route } from '../../core/runtime/route.js';
import * as check from '../../util/check.js';
import { messageOf } from '../../util/error-text.js';
import { show } from '../../util/text.js';
import { type MissedTicks, Schedule, type ScheduleDefinition } from './schedule.js';

/** One checked use of `@JetStreamCron`. */
export interface CronJob extends ScheduleDefinition {
  readonly name: string;
}

export type CronRoute = Route<{ cron?: CronJob | undefined }>;

/** The options that only a cron handler has. */
export interface ScheduleOptions {
  name: string;
  timeZone?: string;
  missed?: MissedTicks;
}

const ONE_AT_A_TIME = 'its ticks run one at a time, across all instances';
const OWN_CONSUMER = 'the library keeps its stream and its consumer, which `name` identifies';

/** The handler options that a cron handler cannot have, each with the reason. */
const REFUSED: Readonly<Record<string, string>> = {
  durable: OWN_CONSUMER,
  stream: OWN_CONSUMER,
  bind: OWN_CONSUMER,
  startAt: 'it starts with the first tick after its first deploy',
  concurrency: ONE_AT_A_TIME,
  prefetch: ONE_AT_A_TIME,
  maxAckPending: ONE_AT_A_TIME,
  ordered: ONE_AT_A_TIME,
  group: ONE_AT_A_TIME,
  batch: ONE_AT_A_TIME,
  broadcast: 'only one instance runs each tick',
  rateLimit: 'its expression sets its rate',
  circuitBreaker: 'a failing tick already holds back the later ones',
  codec: 'the library writes its payload',
  messages: 'the library writes its payload',
};

const FORMS = "five or six fields such as '0 3 * * *', or a nickname such as '@daily'";

const scheduleFields: Record<keyof ScheduleOptions, check.Check> = {
  name: check.is(
    "up to 100 letters, digits, '-' and '_', such as 'nightly-report'",
    (value) => typeof value === 'string' && /^[\w-]{1,100}$/.test(value),
  ),
  timeZone: check.is("the name of an IANA time zone, such as 'Europe/Oslo' or 'UTC'", isTimeZone),
  missed: check.oneOf('latest', 'skip', 'all'),
};

/** The handler options that a cron handler shares. Their values are checked as for any handler. */
const sharedFields = {
  connection: check.anything,
  ackWait: check.anything,
  timeout: check.anything,
  retry: check.anything,
  idempotency: check.anything,
  interceptors: check.anything,
  transactional: check.is(
    "true or false ('staged' acks a tick before it runs, so ticks could overlap)",
    (value) => typeof value === 'boolean',
  ),
};

const checkOptions = check.object({ ...scheduleFields, ...sharedFields }, ['name']);

/** Returns a sentence for each mistake in the arguments of `@JetStreamCron`. */
export function cronProblems(expression: unknown, options: unknown): string[] {
  if (!check.isObject(options)) return checkOptions(options, '');
  const refused = Object.keys(REFUSED).filter((name) => options[name] !== undefined);
  const others = Object.fromEntries(Object.entries(options).filter(([name]) => !refused.includes(name)));
  const timeZone = isTimeZone(options.timeZone) ? options.timeZone : undefined;
  return [
    ...expressionProblems(expression, timeZone),
    ...refused.map((name) => `\`${name}\` is not an option of @JetStreamCron, as ${REFUSED[name]}. Remove it.`),
    ...checkOptions(others, ''),
  ];
}

export function toCronJob(expression: string, { name, timeZone = 'UTC', missed = 'latest' }: ScheduleOptions): CronJob {
  return { name, expression: expression.trim().replace(/\s+/g, ' '), timeZone: timeZone.trim(), missed };
}

function expressionProblems(expression: unknown, timeZone: string | undefined): string[] {
  // croner would take a text with a colon for a date.
  if (typeof expression !== 'string' || !/^\s*(@[a-z]+|[^\s:]+(\s+[^\s:]+){4,5})\s*$/i.test(expression)) {
    return [`the cron expression must have ${FORMS}, but it is ${show(expression)}.`];
  }
  const subject = `the cron expression ${show(expression)}`;
  try {
    const schedule = new Schedule(toCronJob(expression, { name: '', timeZone }));
    return schedule.after(Date.now()) < Infinity ? [] : [`${subject} never fires. Correct its day and month.`];
  } catch (error) {
    if (expression.includes('@')) {
      return [`${subject} is not a nickname. Use @hourly, @daily, @weekly, @monthly or @yearly.`];
    }
    return [`${subject} is invalid: ${messageOf(error).replace(/^CronPattern: |\.$/g, '')}.`];
  }
}

function isTimeZone(value: unknown): value is string {
  // Only some versions of Node accept an offset such as +01:00.
  if (typeof value !== 'string' || !/^\s*[a-z]/i.test(value)) return false;
  try {
    new Intl.DateTimeFormat('en', { timeZone: value.trim() });
    return true;
  } catch {
    return false;
  }
}
