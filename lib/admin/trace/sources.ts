import type { MessageHead, StreamState } from '../../broker/broker.js';
import { CorruptRecord } from '../../broker/corrupt-record.js';
import { headerBytes } from '../../broker/headers.js';
import { scan } from '../../broker/scan.js';
import { MARKER_REASON, SCHEDULE_TARGET } from '../../broker/timing-headers.js';
import { carrierFilter, isCarrier, isOwnSubject } from '../../core/topology/names.js';
import { storedAtOf } from '../../core/topology/stream-time.js';
import { originSequence } from '../../features/ordering/copy/sourced-message.js';
import { originalSubject } from '../../features/ordering/layout.js';
import { covers } from '../../util/subject.js';
import { type Candidate, isOfEarlierStream, type RecordPlace, sourceId } from './candidate.js';
import { addressesOf, CLOCK_SKEW, storeOf } from './records.js';
import { type Handler, isKeyed, type Scope } from './scope.js';
import type { Search } from './search.js';
import { beginningOf, keepsAllSince } from './streams.js';

/** One record that a source has read. Most are not a message to list. */
export interface Step {
  readonly entry: number;
  readonly message?: Candidate | undefined;
}

/** A sequence of records in which matching messages can be found. */
export interface Source {
  readonly id: string;
  /** Names it at the start of a note. */
  readonly name: string;
  readonly read: (after: number) => AsyncIterable<Step>;
}

const RECORD_NAMES = { backlog: 'backlogs', dead: 'dead letters', redrive: 'redrives' };

/** Returns the sources in the order of the search. A handler's sources yield only what has left its stream. */
export function sourcesIn(search: Search, { streams, handlers }: Scope): Source[] {
  const sources: Source[] = [];
  for (const [name, stream] of streams) {
    const id = sourceId('stream', name);
    sources.push({ id, name: `The stream ${name}`, read: (after) => inStream(search, stream, after) });
    if (!stream.config.allow_msg_schedules) continue;
    const read = (after: number): AsyncIterable<Step> => inTimers(search, stream, after);
    sources.push({ id: sourceId('timer', name), name: `The timers of ${name}`, read });
  }
  for (const handler of handlers) {
    const origin = streams.get(handler.stream);
    const places: RecordPlace[] = isKeyed(handler) ? ['backlog', 'dead', 'redrive'] : ['dead', 'redrive'];
    for (const place of [...(handler.partitions ? ['copy' as const] : []), ...places]) {
      sources.push({
        id: sourceId(place, handler),
        name: `The ${place === 'copy' ? 'partition stream' : RECORD_NAMES[place]} of ${handler.consumer}`,
        async *read(after) {
          if (origin && (await hasLostNothing(search, handler, origin))) return;
          yield* place === 'copy'
            ? inCopy(search, handler, origin, after)
            : inRecords(search, handler, origin, place, after);
        },
      });
    }
  }
  return sources.sort((first, second) => (first.id < second.id ? -1 : 1));
}

async function* inStream(search: Search, origin: StreamState, after: number): AsyncGenerator<Step> {
  for await (const head of heads(search, origin, search.filter, after)) {
    yield { entry: head.sequence, message: isForHandlers(head) ? { ...head, place: 'stream', origin } : undefined };
  }
}

async function* inTimers(search: Search, origin: StreamState, cursor: number): AsyncGenerator<Step> {
  const { config, lastSequence: upTo } = origin;
  const after = cursor || (await search.sequenceBefore(origin, search.since));
  const range = { filter: carrierFilter(config.name), after, upTo };
  for await (const { data, ...head } of scan(search.broker, config.name, range)) {
    search.spend(data.length);
    const subject = head.headers.get(SCHEDULE_TARGET);
    const isMatch = subject !== '' && !isOwnSubject(subject) && covers(search.filter, subject);
    yield { entry: head.sequence, message: isMatch ? { ...head, subject, place: 'timer', origin } : undefined };
  }
}

async function* inCopy(
  search: Search,
  holder: Handler,
  origin: StreamState | undefined,
  after: number,
): AsyncGenerator<Step> {
  for await (const copy of heads(search, holder.partitions!, `*.${search.filter}`, after)) {
    const original = { subject: originalSubject(copy.subject), sequence: originSequence(copy.headers) };
    const message: Candidate = { ...copy, ...original, stream: holder.stream, place: 'copy', origin, holder };
    const isListed = isForHandlers({ ...copy, ...original }) && (await hasLeft(search, message));
    yield { entry: copy.sequence, message: isListed ? message : undefined };
  }
}

/** A record's address does not contain its subject, so every record of the handler is read. */
async function* inRecords(
  search: Search,
  holder: Handler,
  origin: StreamState | undefined,
  place: RecordPlace,
  cursor: number,
): AsyncGenerator<Step> {
  const store = storeOf(holder, place);
  const stream = cursor === 0 && search.since > 0 && (await search.stream(store.stream.name));
  const after = stream ? await search.sequenceBefore(stream, search.since - CLOCK_SKEW) : cursor;
  for await (const letter of store.allWithCorrupt(addressesOf(holder, place), after)) {
    const { entry } = letter;
    const original = letter.head ? await store.open(letter) : store.corruption(letter);
    if (original instanceof CorruptRecord) {
      search.spend(0);
      search.note(original.message);
      yield { entry };
      continue;
    }
    const head = letter.head!;
    const { subject, headers, data } = original;
    search.spend(data.length);
    const { stream: name, sequence, storedAt } = head;
    const isMatch = covers(search.filter, subject) && storedAtOf(head) >= search.since;
    // A handler that has moved to another stream can have records from the former one.
    const from = isMatch && name !== holder.stream ? await search.stream(name) : origin;
    const kept = { place, head, entry };
    const message = { stream: name, sequence, storedAt, subject, headers, place, origin: from, holder, kept };
    yield { entry, message: isMatch && (await hasLeft(search, message)) ? message : undefined };
  }
}

/** Yields the heads of the matching messages, from `since` on. */
async function* heads(search: Search, stream: StreamState, filter: string, after: number): AsyncGenerator<MessageHead> {
  let last = after || (await search.sequenceBefore(stream, search.since));
  while (last < stream.lastSequence) {
    const head = await search.broker.readHead(stream.config.name, { next_by_subj: filter, seq: last + 1 });
    if (!head) return;
    search.spend(head.size);
    last = head.sequence;
    yield head;
  }
}

function isForHandlers({ subject, headers, size }: MessageHead): boolean {
  const isMarker = headers.has(MARKER_REASON) && size <= headerBytes(headers);
  return !isOwnSubject(subject) && !isCarrier(subject) && !isMarker;
}

async function hasLeft(search: Search, message: Candidate): Promise<boolean> {
  const { stream, sequence, origin } = message;
  if (isOfEarlierStream(origin, message)) return true;
  const head = await search.broker.readHead(stream, { seq: sequence });
  search.spend(head?.size ?? 0);
  return head?.subject !== message.subject;
}

/** Returns true if each of the handler's records has its original in the stream, which saves reading them all. */
async function hasLostNothing(search: Search, handler: Handler, origin: StreamState): Promise<boolean> {
  if (!keepsAllSince(origin, search.since)) return false;
  const beginning = beginningOf(origin);
  if (search.since > beginning) return true;
  // A service that is older than the stream may have records from an earlier stream of that name.
  const deadLetters = await search.stream(storeOf(handler, 'dead').stream.name);
  return deadLetters !== undefined && beginningOf(deadLetters) >= beginning;
}
