import type { StoredMessage } from '../broker/broker.js';
import { scan } from '../broker/scan.js';
import { DELAYED_ID, SCHEDULE_TARGET } from '../broker/timing-headers.js';
import { JetStreamAdminError } from '../core/errors.js';
import { carrierFilter, timerSubject } from '../core/topology/names.js';
import { storedAtOf } from '../core/topology/stream-time.js';
import type { Assembly } from '../create-engine.js';
import { checkTimerName } from '../features/scheduling/options.js';
import { largestIn } from '../features/scheduling/timer-streams.js';
import { dueAtOf, timerOf } from '../features/scheduling/timing.js';
import * as check from '../util/check.js';
import { covers, filterProblem, publishSubjectProblem } from '../util/subject.js';
import { show } from '../util/text.js';

/** A message that waits for its time. */
export interface WaitingTimer {
  /** The subject that it will appear on. */
  subject: string;
  /** The timer's name, or `null` for a message with only `delay` or `at`. */
  timer: string | null;
  /** When it is due. */
  dueAt: Date;
  /** When the stream stored it. */
  setAt: Date;
  /** The id that it will have as `ctx.id`. */
  id: string;
  /** The stream that it waits in. */
  stream: string;
  /** Its sequence in that stream, until it fires. */
  sequence: number;
}

/** Which timers to list. A timer must match every field that is set. */
export interface TimerQuery {
  /** Only timers in this stream, which may be any stream. Default: those that the service declares or reads. */
  stream?: string | undefined;
  /** Only timers whose subject matches. The wildcards `*` and `>` are allowed. */
  subject?: string | undefined;
  /** Only timers with this name. */
  timer?: string | undefined;
  /** The `next` of the previous page. */
  after?: string | undefined;
  /** The maximum number of timers on the page, up to 10,000. Default 100. */
  limit?: number | undefined;
}

/** One page of `JetStreamAdmin.listTimers()`. */
export interface TimerPage {
  /** By stream, and then in the order in which they were set. */
  timers: WaitingTimer[];
  /** The `after` of the next page, or `null` on the last. With a filter, even an empty page can have a next one. */
  next: string | null;
}

/** @internal The most timers that one call reads, whether or not they match. */
export const MAX_TIMERS_READ = 10_000;
const DEFAULT_LIMIT = 100;
const CURSOR = /^([^\s.*>]+):(\d{1,15})$/;

/** @internal */
export const checkTimerCursor = check.is(
  "the `next` of a page, such as 'CARTS:120'",
  (after) => typeof after === 'string' && CURSOR.test(after),
);

/** @internal */
export const checkTimerQuery = check.object({
  stream: check.natsName,
  subject: check.is('a subject, which may have wildcards', (subject) => !filterProblem(subject as string)),
  timer: checkTimerName,
  after: checkTimerCursor,
  limit: check.wholeNumberUpTo(MAX_TIMERS_READ),
});

/** @internal */
export async function listTimers(assembly: Assembly, query: TimerQuery): Promise<TimerPage> {
  const { limit = DEFAULT_LIMIT } = query;
  const [, firstStream = '', afterSequence] = CURSOR.exec(query.after ?? '') ?? [];
  const streams = query.stream === undefined ? await assembly.publishing.schedules.streams.find() : [query.stream];
  const timers: WaitingTimer[] = [];
  let read = 0;
  let position: string | null = null;
  for (const stream of streams.filter((name) => name >= firstStream)) {
    const after = stream === firstStream ? Number(afterSequence) : 0;
    for await (const message of candidates(assembly, stream, after, query)) {
      const timer = toTimer(message);
      const isMatch = timer !== undefined && matches(timer, query);
      if (++read > MAX_TIMERS_READ || (isMatch && timers.length === limit)) return { timers, next: position };
      if (isMatch) timers.push(timer);
      position = `${stream}:${message.sequence}`;
    }
  }
  return { timers, next: null };
}

async function* candidates(
  { context: { broker } }: Assembly,
  stream: string,
  after: number,
  query: TimerQuery,
): AsyncGenerator<StoredMessage> {
  const state = await broker.stream(stream);
  if (!state && query.stream) throw new JetStreamAdminError('not-found', `There is no stream ${show(stream)}.`);
  if (!state?.config.allow_msg_schedules) return;
  const { subject, timer } = query;
  const isOneTimer = subject !== undefined && timer !== undefined && !publishSubjectProblem(subject);
  const filter = isOneTimer ? timerSubject(stream, subject, timer) : carrierFilter(stream);
  const largest = largestIn(state, broker);
  yield* scan(broker, stream, { filter, after, upTo: state.lastSequence, largest, isBroad: !isOneTimer });
}

function toTimer({ headers, stream, sequence, storedAt }: StoredMessage): WaitingTimer | undefined {
  const dueAt = dueAtOf(headers);
  const id = headers.get(DELAYED_ID);
  if (dueAt === undefined || !id) return undefined;
  const times = { dueAt: new Date(dueAt), setAt: new Date(storedAtOf({ storedAt })) };
  return { subject: headers.get(SCHEDULE_TARGET), timer: timerOf(headers) ?? null, ...times, id, stream, sequence };
}

function matches({ subject, timer }: WaitingTimer, query: TimerQuery): boolean {
  return covers(query.subject ?? '>', subject) && timer === (query.timer ?? timer);
}
