import { headersFrom, type MessageHeaders } from '../../broker/headers.js';
import { delayOf } from '../../features/scheduling/timing.js';
import { SCHEDULE_TARGET, SCHEDULE_TTL, TTL } from '../../broker/timing-headers.js';
import type { Clock } from '../../util/clock.js';
import type { MemoryMessage, MemoryStream } from './memory-stream.js';

/** If the message carries a delayed message, stores that when it is due, with the headers that a server would set. */
export function schedule(
  carrier: MemoryMessage,
  stream: MemoryStream,
  clock: Clock,
  store: (subject: string, data: Uint8Array, headers: MessageHeaders) => void,
): void {
  const delay = delayOf(carrier.headers);
  if (!delay) return;
  clock.after(delay.dueAt - clock.now(), () => {
    // A later carrier on the same subject replaces this one.
    const isCurrent = stream.read({ last_by_subj: carrier.subject }) === carrier;
    if (!isCurrent) return;
    for (const { sequence } of stream.all(carrier.subject)) stream.remove(sequence);
    const kept = [...carrier.headers].filter(([name]) => !/^Nats-(Schedule|Expected-|Msg-Id$|TTL$)/.test(name));
    const headers = headersFrom([...kept, ['Nats-Scheduler', [carrier.subject]], ['Nats-Schedule-Next', ['purge']]]);
    if (delay.expires) headers.set(TTL, carrier.headers.get(SCHEDULE_TTL));
    store(carrier.headers.get(SCHEDULE_TARGET), carrier.data, headers);
  });
}
