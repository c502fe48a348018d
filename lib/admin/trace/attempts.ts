import { ApiCode, type ConsumerState, unless } from '../../broker/broker.js';
import type { AttemptRecord, Position, StoredAttempts } from '../../core/retries/attempt-store.js';
import { mapBounded } from '../../util/map-bounded.js';
import { waitEndedAt, waitEndsAt } from '../retries/finder.js';
import { unknown, type Verdict } from './candidate.js';
import type { Handler } from './scope.js';
import type { Search } from './search.js';

/** The most attempt records, and bytes of their messages, that are read to account for a consumer's unsettled messages. */
const MAX_COUNTED = 2000;
const MAX_COUNTED_BYTES = 64 * 1024 * 1024;
const READS_AT_ONCE = 16;

/** Returns the message's attempt record. It may have been left behind, so it does not prove that the message is unsettled. */
export function readAttempts(
  search: Search,
  handler: Handler,
  { stream, consumer, sequence, storedAt, generation = 0 }: Position,
): Promise<StoredAttempts | 'corrupt' | undefined> {
  const { attempts } = handler.assembly;
  const read = async (): Promise<StoredAttempts | 'corrupt' | undefined> => {
    let corrupt: number | undefined;
    for await (const { found, revision } of attempts.scan([{ stream, consumer }], { sequence })) {
      if (!found) corrupt = revision;
      else if (found.position.storedAt === storedAt && found.position.generation === generation) return found;
    }
    if (corrupt === undefined) return undefined;
    search.note(`The attempt record at sequence ${corrupt} of ${attempts.stream.name} is corrupt, or was deleted.`);
    return 'corrupt';
  };
  return unless([ApiCode.streamNotFound], read());
}

/** Returns what an attempt record says about a message that is taken to be unsettled. */
export function attemptVerdict(search: Search, handler: Handler, stored: StoredAttempts | 'corrupt'): Verdict {
  if (stored === 'corrupt') return unknown('Its attempt record could not be read. The notes say why.');
  const { record, writtenAt } = stored;
  return recordedVerdict(
    record,
    waitEndsAt(stored) ?? waitEndedAt(record, writtenAt),
    handler.states[0]?.now ?? search.clock.now(),
  );
}

/** `nextTryAt` is missing if the record does not tell. */
export function recordedVerdict(record: AttemptRecord, nextTryAt: number | undefined, now: number): Verdict {
  const { error, failures: attempts, verdict } = record;
  if (!error) return { state: 'running', detail: 'A worker handed it back or was lost, so it is delivered again.' };
  if (verdict) return { state: 'running', error, detail: 'It was given up, and its dead letter is not stored yet.' };
  const retrying = { state: 'retrying', attempts, error } as const;
  if (nextTryAt === undefined) return { ...retrying, detail: 'Its worker does not record when it retries.' };
  const due = nextTryAt <= now && { detail: 'Its next attempt is due, and may be running.' };
  return { ...retrying, nextTryAt: new Date(nextTryAt), ...due };
}

/** Returns true if the record is of a retry that the consumer cannot have delivered, so that its message is unsettled. */
export function isStillWaiting(stored: StoredAttempts, { lastDeliveryAt, now }: ConsumerState): boolean {
  return (waitEndsAt(stored) ?? 0) > (lastDeliveryAt || now);
}

/** Returns sequences that were certainly unsettled when the consumer was read, because they wait for a retry. */
export function waitingForRetry(search: Search, handler: Handler, state: ConsumerState): Promise<Set<number>> {
  return search.once(`retries ${state.stream} ${state.name}`, async () => {
    const waiting: StoredAttempts[] = [];
    const readRecords = async (): Promise<void> => {
      let read = 0;
      for await (const { found } of handler.assembly.attempts.scan([handler], {})) {
        if (found && !found.position.generation && isStillWaiting(found, state)) waiting.push(found);
        if (++read === MAX_COUNTED) return;
      }
    };
    if (state.unsettled <= MAX_COUNTED) await unless([ApiCode.streamNotFound], readRecords());
    const sequences = new Set<number>();
    // Only the first unsettled message can be known without a record, so with fewer records the count cannot add up.
    if (waiting.length < state.unsettled - 1) return sequences;
    let bytes = 0;
    const confirm = async (stored: StoredAttempts): Promise<void> => {
      const found = bytes < MAX_COUNTED_BYTES && (await handler.retries!.find(stored));
      if (!found) return;
      bytes += found.original?.size ?? 0;
      sequences.add(stored.position.sequence);
    };
    await mapBounded(waiting, confirm, READS_AT_ONCE);
    return sequences;
  });
}
