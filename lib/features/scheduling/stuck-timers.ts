// The server tries each firing once. If it cannot store the message, as when its storage is full, it takes the timer for
// fired until it restarts or the stream's leader changes. Storing the waiting message again makes it try again.
import { ApiCode, type Broker, BrokerError, type StreamState, unless } from '../../broker/broker.js';
import { EXPECTED_SUBJECT_SEQUENCE, headersFrom, MESSAGE_ID } from '../../broker/headers.js';
import type { Context } from '../../core/context.js';
import { carrierFilter } from '../../core/topology/names.js';
import { isAtLeast } from '../../core/topology/server-version.js';
import { storedAtOf } from '../../core/topology/stream-time.js';
import { formatDuration } from '../../util/duration.js';
import { awaitFiringRound } from './firing-round.js';
import { largestIn } from './timer-streams.js';
import { dueAtOf } from './timing.js';

/** A timer is stuck if it still waits this long after it could have fired. */
export const STUCK_AFTER = 3000;
const REPAIR_TIMEOUT = 5000;

/** How many timers to read at a time. A read includes the payload, so a batch also ends after `bytes`. */
export interface Batch {
  readonly count: number;
  readonly bytes: number;
}

/** Timers with the same delay fall due in the order in which they were set, so the oldest are stuck first. */
export const OLDEST: Batch = { count: 5, bytes: 256 * 1024 };

/** A waiting message that the server should have fired. `since` is by the server's clock. */
export interface StuckTimer {
  readonly sequence: number;
  readonly since: number;
}

/** Reads a batch of waiting messages above a sequence. `last` is where to go on, or `undefined` at the stream's end. */
export async function findStuck(
  broker: Broker,
  stream: StreamState,
  batch: Batch,
  after = 0,
): Promise<{ stuck: StuckTimer[]; last: number | undefined }> {
  const { name } = stream.config;
  const stuck: StuckTimer[] = [];
  let last = after;
  for (let read = 0, bytes = 0; read < batch.count && bytes < batch.bytes; read++) {
    const query = { next_by_subj: carrierFilter(name), seq: last + 1 };
    const head = await broker.readHead(name, query, largestIn(stream, broker));
    if (!head) return { stuck, last: undefined };
    const since = Math.max(dueAtOf(head.headers) ?? Infinity, storedAtOf(head));
    if (stream.now - since >= STUCK_AFTER) stuck.push({ sequence: head.sequence, since });
    last = head.sequence;
    bytes += head.size;
  }
  return { stuck, last };
}

/** Stores the timers again, unless they have fired or were changed meanwhile. Returns how many it stored. */
export async function setAgain(context: Context, stream: StreamState, timers: readonly StuckTimer[]): Promise<number> {
  const { broker, clock, shutdown } = context;
  const { name } = stream.config;
  if (stream.serverVersion !== undefined && !isAtLeast(stream.serverVersion, '2.14')) {
    throw new Error('setting them again needs nats-server 2.14');
  }
  const deadline = clock.now() + REPAIR_TIMEOUT;
  // A firing that is only slow must be stored first, or the timer would fire twice.
  await awaitFiringRound(context, name, () => {
    if (clock.now() < deadline && !shutdown.draining.aborted) return deadline - clock.now();
    throw new BrokerError('unavailable', 'the server fires no timers');
  });
  let count = 0;
  for (const { sequence } of timers) {
    if (!shutdown.draining.aborted && (await storeAgain(broker, stream, sequence))) count++;
  }
  return count;
}

/** Returns false if the waiting message has fired or was changed. Call it only after a round of firings has passed it over. */
export async function storeAgain(broker: Broker, stream: StreamState, sequence: number): Promise<boolean> {
  const message = await broker.read(stream.config.name, { seq: sequence }, largestIn(stream, broker));
  if (!message) return false;
  const headers = headersFrom([...message.headers].filter(([field]) => !isAboutItsPublish(field)));
  headers.set(EXPECTED_SUBJECT_SEQUENCE, String(sequence));
  const conflicts = [ApiCode.wrongLastSequence, ApiCode.wrongLastSequenceInFlight];
  return (await unless(conflicts, broker.publish(message.subject, message.data, headers))) !== undefined;
}

/** Returns the problem to report if timers have been stuck for `stallAfter` or longer. */
export function stallProblems(stream: string, stuckFor: number, stallAfter: number, cause?: string): string[] {
  if (stuckFor < stallAfter) return [];
  const duration = formatDuration(stallAfter);
  return [
    `The timers of ${stream} are stalled: some have been due for ${duration}, and the server has not fired them.` +
      (cause ? ` A worker could not set them again: ${cause}.` : '') +
      " If its storage is full, make room. Otherwise restart the server, or make the stream's leader step down.",
  ];
}

/** Returns how long the most overdue of the timers has been stuck, or `-Infinity` if there are none. */
export function longestStuck(stream: StreamState, timers: readonly StuckTimer[]): number {
  return stream.now - Math.min(...timers.map(({ since }) => since));
}

function isAboutItsPublish(field: string): boolean {
  return field === MESSAGE_ID || field.startsWith('Nats-Expected-');
}
