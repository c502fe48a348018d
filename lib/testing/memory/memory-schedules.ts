import { headersFrom, type MessageHeaders } from '../../broker/headers.js';
import { dueAtOf } from '../../features/scheduling/timing.js';
import {
  ROLLUP,
  SCHEDULE_NEXT,
  SCHEDULE_ROLLUP,
  SCHEDULE_TARGET,
  SCHEDULE_TTL,
  SCHEDULER,
  TTL,
} from '../../broker/timing-headers.js';
import type { Clock } from '../../util/clock.js';
import type { MemoryMessage, MemoryStream } from './memory-stream.js';

/** If the message carries a delayed message, stores that when it is due, with the headers that a server would set. */
export function schedule(
  carrier: MemoryMessage,
  stream: MemoryStream,
  clock: Clock,
  store: (subject: string, data: Uint8Array, headers: MessageHeaders) => void,
): void {
  const dueAt = dueAtOf(carrier.headers);
  if (dueAt === undefined) return;
  const fire = (): void => {
    // It may have been replaced or cancelled.
    if (!stream.get(carrier.sequence)) return;
    const kept = [...carrier.headers].filter(([name]) => !/^Nats-(Schedule|Expected-|Msg-Id$|TTL$|Rollup$)/.test(name));
    const headers = headersFrom([...kept, [SCHEDULER, [carrier.subject]], [SCHEDULE_NEXT, ['purge']]]);
    if (carrier.headers.has(SCHEDULE_TTL)) headers.set(TTL, carrier.headers.get(SCHEDULE_TTL));
    if (carrier.headers.has(SCHEDULE_ROLLUP)) headers.set(ROLLUP, carrier.headers.get(SCHEDULE_ROLLUP));
    store(carrier.headers.get(SCHEDULE_TARGET), carrier.data, headers);
  };
  // A message that is due already does not wait for the test to move the clock.
  if (dueAt <= clock.now()) queueMicrotask(fire);
  else clock.after(dueAt - clock.now(), fire);
}
