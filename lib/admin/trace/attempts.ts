import { ApiCode, type ConsumerState, unless } from '../../broker/broker.js';
import { KeyValue } from '../../broker/key-value.js';
import { scan } from '../../broker/scan.js';
import { ATTEMPT_RECORD, type AttemptRecord, type Position } from '../../core/retries/attempt-store.js';
import { attemptsBucket } from '../../core/topology/names.js';
import { parse } from '../../util/shape.js';
import { digest } from '../../util/text.js';
import type { Verdict } from './candidate.js';
import type { Handler } from './scope.js';
import type { Search } from './search.js';

/** The most attempt records that are read to account for one consumer's unsettled messages. */
const MAX_COUNTED = 500;
/** A record holds an error of up to 16 KB. */
const LARGEST_RECORD = 32 * 1024;

/** Returns what the attempt record says about a message that is not known to be settled, if it has one. */
export async function attemptVerdict(search: Search, handler: Handler, at: Position): Promise<Verdict | undefined> {
  const key = `${prefixOf(at)}.${at.sequence}.${at.storedAt}${at.generation ? `.${at.generation}` : ''}`;
  const record = (await unless([ApiCode.streamNotFound], bucketOf(search, handler).get(key)))?.value;
  if (!record) return undefined;
  const { error, failures: attempts, retry, verdict } = record;
  if (!error) return { state: 'running', detail: 'A worker handed it back or was lost, so it is delivered again.' };
  if (verdict) return { state: 'running', error, detail: 'It was given up, and its dead letter is not stored yet.' };
  if (!retry) return { state: 'retrying', attempts, error, detail: 'Its worker does not record when it retries.' };
  const due = retry.at <= search.clock.now() && { detail: 'Its next attempt is due, and may be running.' };
  return { state: 'retrying', attempts, error, nextTryAt: new Date(retry.at), ...due };
}

/** Returns the sequences of the consumer's messages whose retry is not due yet, and which therefore are unsettled. */
export function waitingForRetry(search: Search, handler: Handler, state: ConsumerState): Promise<Set<number>> {
  return search.once(`retries ${state.stream} ${state.name}`, async () => {
    const sequences = new Set<number>();
    if (state.unsettled > MAX_COUNTED) return sequences;
    const bucket = bucketOf(search, handler);
    const filter = bucket.subject(`${prefixOf(handler)}.*.*`);
    const readAll = async (): Promise<void> => {
      let read = 0;
      for await (const { subject, data } of scan(search.broker, bucket.stream, { filter, largest: LARGEST_RECORD })) {
        const sequence = Number(subject.split('.').at(-2));
        const { retry, verdict } = parse<AttemptRecord>(Buffer.from(data).toString(), ATTEMPT_RECORD.shape) ?? {};
        const isWaiting = !verdict && retry !== undefined && retry.at > search.clock.now();
        if (isWaiting && sequence > state.settledUpTo && sequence <= state.deliveredUpTo) sequences.add(sequence);
        if (++read === MAX_COUNTED) return;
      }
    };
    await unless([ApiCode.streamNotFound], readAll());
    return sequences;
  });
}

/** `AttemptStore` is not used, because its reads recreate a missing bucket. */
function bucketOf(search: Search, { service }: Handler): KeyValue<AttemptRecord> {
  return new KeyValue(search.broker, attemptsBucket(service), ATTEMPT_RECORD, ({ message }) => search.note(message));
}

function prefixOf({ stream, consumer }: Pick<Position, 'stream' | 'consumer'>): string {
  return digest(16, stream, consumer);
}
