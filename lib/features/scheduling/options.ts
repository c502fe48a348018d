import { types } from 'node:util';
import * as check from '../../util/check.js';
import { DAY, type Duration } from '../../util/duration.js';
import { parseIsoTime } from '../../util/iso-time.js';
import { show } from '../../util/text.js';

const LONGEST_WAIT = 3650 * DAY;
const LONGEST_NAME = 1024;
/** As milliseconds this is in 1973, so a smaller number is taken to be seconds or a duration, given by mistake. */
const SMALLEST_TIMESTAMP = 1e11;

/** The publish options that delay or expire a message. */
export interface TimingOptions {
  readonly delay?: Duration | undefined;
  readonly at?: Date | string | number | undefined;
  readonly timer?: string | undefined;
  readonly ttl?: Duration | undefined;
}

export const checkTimerName = check.is(
  `a non-empty string of at most ${LONGEST_NAME} characters, with no half of a surrogate pair`,
  (name) => typeof name === 'string' && name !== '' && name.length <= LONGEST_NAME && !/\p{Cs}/u.test(name),
);

const checkAt: check.Check = (at, path) => {
  const time = timeOf(at);
  const expected =
    time === 'no-zone'
      ? 'a time with a time zone, such as Z for UTC or +02:00'
      : "a valid Date, an ISO time such as '2030-03-01T14:30Z', or milliseconds since 1970";
  return check.is(expected, () => Number.isFinite(time))(at, path);
};

export const timingFields = {
  delay: check.duration(0, LONGEST_WAIT),
  at: checkAt,
  timer: checkTimerName,
  ttl: check.duration(1000, LONGEST_WAIT),
};

/** Throws if options that are valid by themselves do not go together. */
export function checkCombination({ delay, at, timer }: TimingOptions): void {
  if (delay !== undefined && at !== undefined) throw new TypeError('Give either `delay` or `at`.');
  if (timer !== undefined && delay === undefined && at === undefined) {
    throw new TypeError('`timer` needs `delay` or `at`, to say when it fires.');
  }
}

/** Returns a checked `at` in milliseconds since 1970. */
export function dueTimeOf(at: NonNullable<TimingOptions['at']>, now: number): number {
  const time = Math.ceil(timeOf(at) as number);
  if (time > now + LONGEST_WAIT) throw new TypeError(`\`at\` must be within ten years, but it is ${show(at)}.`);
  // The server counts nanoseconds in 64 bits, so a time long before 1970 would wrap around into the future.
  return Math.max(time, 1);
}

function timeOf(at: unknown): number | 'no-zone' {
  if (typeof at === 'string') return parseIsoTime(at);
  if (typeof at === 'number') return at >= SMALLEST_TIMESTAMP ? at : NaN;
  return types.isDate(at) ? at.getTime() : NaN;
}
