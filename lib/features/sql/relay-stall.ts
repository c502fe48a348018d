import type { Context } from '../../core/context.js';
import { TABLE } from '../../core/progress/effort.js';
import { NOTE_LIFETIME, type ProgressStore } from '../../core/progress/store.js';
import { MAX_ERROR_LENGTH, NOTE_INTERVAL, type ProgressTracker } from '../../core/progress/tracker.js';
import type { BackgroundService } from '../../core/runtime/feature.js';
import { Loop } from '../../util/loop.js';
import type { Database, RelayTrouble } from './database-status.js';

/** The name under which the relay's progress notes are stored. No handler can have it, because it has a dot. */
const RELAY = '.outbox';
const CHECK_INTERVAL = 2 * NOTE_INTERVAL;

/** Returns a problem if the relay's trouble has lasted long enough to be a stall. */
export function relayStall(trouble: RelayTrouble | undefined, stallAfter: number): string[] {
  return trouble && trouble.millis >= stallAfter ? [`The outbox relay is stalled: ${trouble.reason}.`] : [];
}

/** Writes the relay's trouble into a progress note, for processes that cannot ask the database, such as the CLI. */
export function shareRelayTrouble(
  { clock, notifier, timings }: Context,
  progress: ProgressTracker,
  database: Pick<Database, 'relayTrouble'>,
): BackgroundService {
  const interval = timings.pollInterval(CHECK_INTERVAL);
  let hasNote = false;
  const check = async (): Promise<number> => {
    const { millis = 0, reason = '' } = (await database.relayTrouble()) ?? {};
    const isStuck = millis >= NOTE_INTERVAL;
    const note = { source: TABLE, worker: progress.worker, error: reason.slice(0, MAX_ERROR_LENGTH) };
    if (isStuck || hasNote) {
      await progress.write(RELAY, (now) => (isStuck ? [{ ...note, at: now, stuck: [now - millis, now] }] : []));
    }
    hasNote = isStuck;
    return interval;
  };
  const loop = new Loop(clock, check, (error) => notifier.report(error, { source: 'outbox' }));
  if (interval < Infinity) loop.wake();
  return { drain: () => void loop.stop() };
}

/** Reads what `shareRelayTrouble` wrote. `serverTime` is asked only if there is a note. */
export async function readRelayTrouble(
  store: ProgressStore,
  serverTime: () => Promise<number | undefined>,
): Promise<RelayTrouble | undefined> {
  const { at = 0, stuck, error = '' } = (await store.read(RELAY)).notes.at(-1) ?? {};
  const now = stuck && (await serverTime());
  return stuck && now && now - at < NOTE_LIFETIME ? { millis: stuck[1] - stuck[0], reason: error } : undefined;
}
