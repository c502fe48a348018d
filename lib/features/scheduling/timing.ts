import type { MessageHeaders } from '../../broker/headers.js';
import { DELAYED_ID, SCHEDULE, SCHEDULE_TARGET, SCHEDULE_TTL, TTL } from '../../broker/timing-headers.js';
import { type Duration, toMillis } from '../../util/duration.js';

const AT = '@at ';

/** The delay and the expiry that a message asks of the server. */
export interface Timing {
  /** When the message should appear on its subject, in milliseconds since 1970. */
  readonly dueAt: number | undefined;
  readonly expires: boolean;
}

/** Adds the headers that make the server delay or expire the message. */
export function addTiming(
  headers: MessageHeaders,
  { subject, id }: { subject: string; id: string },
  { delay = 0, ttl }: { delay?: Duration | undefined; ttl?: Duration | undefined },
  now: number,
): Timing | undefined {
  const dueAt = toMillis(delay) > 0 ? Math.ceil(now + toMillis(delay)) : undefined;
  if (dueAt !== undefined) {
    headers.set(SCHEDULE, AT + new Date(dueAt).toISOString());
    headers.set(SCHEDULE_TARGET, subject);
    headers.set(DELAYED_ID, id);
  }
  // The TTL is rounded up, because the server counts whole seconds and would round down.
  if (ttl !== undefined) headers.set(dueAt === undefined ? TTL : SCHEDULE_TTL, `${Math.ceil(toMillis(ttl) / 1000)}s`);
  return dueAt === undefined && ttl === undefined ? undefined : { dueAt, expires: ttl !== undefined };
}

/** Reads back what `addTiming` wrote for a delay. */
export function delayOf(headers: MessageHeaders): (Timing & { dueAt: number }) | undefined {
  if (!headers.has(DELAYED_ID) || !headers.get(SCHEDULE).startsWith(AT)) return undefined;
  return { dueAt: Date.parse(headers.get(SCHEDULE).slice(AT.length)), expires: headers.has(SCHEDULE_TTL) };
}
