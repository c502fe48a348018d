import { randomUUID } from 'node:crypto';
import { headersFrom } from '../../broker/headers.js';
import * as header from '../../broker/timing-headers.js';
import type { Context } from '../../core/context.js';
import { carrierSubject, markerSubject } from '../../core/topology/names.js';
import { toSchedule } from './timing.js';

const MIN_PROBE_POLL = 40;
const PROBE_BYTES = 2048;

/**
 * Resolves once the server has finished every firing that is due by now. It fires in rounds, one after the other, so this
 * is the case when a probe that is scheduled now has fired. `timeLeft` throws when the caller's time is up.
 */
export async function awaitFiringRound(
  { broker, clock, timings }: Pick<Context, 'broker' | 'clock' | 'timings'>,
  stream: string,
  timeLeft: () => number,
): Promise<void> {
  const marker = markerSubject(stream);
  const probe = carrierSubject(stream, marker, randomUUID());
  const headers = headersFrom([
    [header.SCHEDULE, [toSchedule(1)]],
    [header.SCHEDULE_TARGET, [marker]],
    [header.SCHEDULE_ROLLUP, ['sub']],
    [header.MARKER_REASON, ['Timer']],
  ]);
  await broker.publish(probe, new Uint8Array(0), headers, timeLeft());
  const sentAt = clock.now();
  while (await broker.readHead(stream, { last_by_subj: probe }, PROBE_BYTES)) {
    // The pauses grow, because a server that fires late is busy, and hundreds of changes may be waiting for it.
    const pause = Math.max(MIN_PROBE_POLL, (clock.now() - sentAt) / 4);
    await timings.pause(Math.min(Math.ceil(pause), timeLeft()));
  }
}
