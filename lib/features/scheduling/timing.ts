import { randomUUID } from 'node:crypto';
import { EXPECTED_SUBJECT_SEQUENCE, type MessageHeaders } from '../../broker/headers.js';
import { DELAYED_ID, SCHEDULE, SCHEDULE_TARGET, SCHEDULE_TTL, TIMER, TTL } from '../../broker/timing-headers.js';
import { toMillis } from '../../util/duration.js';
import { checkCombination, dueTimeOf, type TimingOptions } from './options.js';

const AT = '@at ';
/** Stands in for the sequence that a timer is sent with, so that the message's size includes that header. */
const ANY_SEQUENCE = '0'.repeat(16);

/** The delay and the expiry that a message asks of the server. */
export interface Timing {
  /** What the caller used, of the things that need most from the server. Errors name it. */
  readonly option: 'ttl' | 'delay' | 'at' | 'timer' | 'cancel';
  /** When the message should appear on its subject, in milliseconds since 1970. A cancellation has none. */
  readonly dueAt: number | undefined;
  readonly expires: boolean;
  /** The name of the timer that is set or cancelled. */
  readonly timer?: string | undefined;
}

/** Adds the headers that make the server delay or expire the message. Throws if the options cannot work. */
export function addTiming(
  headers: MessageHeaders,
  { subject, id }: { subject: string; id: string },
  options: TimingOptions,
  now: number,
): Timing | undefined {
  checkCombination(options);
  const { delay = 0, at, timer, ttl } = options;
  const expires = ttl !== undefined;
  // The TTL is rounded up, because the server counts whole seconds and would round down.
  const seconds = expires && `${Math.ceil(toMillis(ttl) / 1000)}s`;
  if (timer === undefined && at === undefined && toMillis(delay) === 0) {
    if (seconds) headers.set(TTL, seconds);
    return expires ? { option: 'ttl', dueAt: undefined, expires } : undefined;
  }

  const option = timer !== undefined ? 'timer' : at !== undefined ? 'at' : 'delay';
  if (headers.has(EXPECTED_SUBJECT_SEQUENCE)) {
    throw new TypeError(
      `${EXPECTED_SUBJECT_SEQUENCE} cannot be checked for a message with \`${option}\`, which waits elsewhere.`,
    );
  }
  const dueAt = at === undefined ? Math.ceil(now + toMillis(delay)) : dueTimeOf(at, now);
  headers.set(SCHEDULE, toSchedule(dueAt));
  headers.set(SCHEDULE_TARGET, subject);
  headers.set(DELAYED_ID, id);
  if (seconds) headers.set(SCHEDULE_TTL, seconds);
  if (timer !== undefined) {
    headers.set(TIMER, encodeURIComponent(timer));
    headers.set(EXPECTED_SUBJECT_SEQUENCE, ANY_SEQUENCE);
  }
  return { option, dueAt, expires, timer };
}

/** Adds the header that names the timer of a cancellation. */
export function addCancellation(headers: MessageHeaders, timer: string): Timing {
  headers.set(TIMER, encodeURIComponent(timer));
  return { option: 'cancel', dueAt: undefined, expires: false, timer };
}

/** Returns an id for one setting of a timer. The caller's own id would make a second setting a duplicate. */
export function firingId(given: string | undefined): string {
  return given === undefined ? randomUUID() : `${given}:${randomUUID()}`;
}

export function toSchedule(dueAt: number): string {
  return AT + new Date(dueAt).toISOString();
}

/** Returns when a waiting message is due, or `undefined` for any other message. */
export function dueAtOf(headers: MessageHeaders): number | undefined {
  const schedule = headers.get(SCHEDULE);
  const dueAt = schedule.startsWith(AT) ? Date.parse(schedule.slice(AT.length)) : NaN;
  return Number.isNaN(dueAt) ? undefined : dueAt;
}

/** Reads back what `addTiming` wrote for a delay, without its timer. */
export function delayOf(headers: MessageHeaders): (Timing & { dueAt: number }) | undefined {
  const dueAt = headers.has(DELAYED_ID) ? dueAtOf(headers) : undefined;
  return dueAt === undefined ? undefined : { option: 'delay', dueAt, expires: headers.has(SCHEDULE_TTL) };
}

/** Reads back what `addTiming` or `addCancellation` wrote for a timer. */
export function timerTimingOf(headers: MessageHeaders): Timing | undefined {
  const timer = timerOf(headers);
  if (timer === undefined) return undefined;
  if (!headers.has(SCHEDULE)) return { option: 'cancel', dueAt: undefined, expires: false, timer };
  const delay = delayOf(headers);
  return delay && { ...delay, option: 'timer', timer };
}

/** Returns the name of the message's timer. A value that another client did not encode is returned unchanged. */
export function timerOf(headers: MessageHeaders): string | undefined {
  const encoded = headers.get(TIMER);
  try {
    return decodeURIComponent(encoded) || undefined;
  } catch {
    return encoded;
  }
}
