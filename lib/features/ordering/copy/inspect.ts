import type { Broker, ConsumerState, MessageHead, StreamState } from '../../../broker/broker.js';
import { headersFrom } from '../../../broker/headers.js';
import { isUnsafeRead } from '../../../broker/read-size.js';
import { layoutOf } from '../layout.js';
import { boundOf } from './bound.js';
import { inspectOrderedSource } from './source.js';
import { FOLLOWS_NEW_ORIGIN } from '../../sourcing/problems.js';
import { placeOf } from '../../../core/topology/consumers.js';
import { isAtLeast } from '../../../core/topology/server-version.js';
import { isSameStream, reusesSequences, sequenceAt } from '../../../core/topology/stream-time.js';
import { NANOS_PER_MILLI } from '../../../util/duration.js';
import { covers } from '../../../util/subject.js';
import {
  type Checkpoint,
  checkpointAt,
  type CopyRecord,
  CopyRecords,
  emptiedCheckpoint,
  type Loss,
  type RecordReading,
} from './record.js';
import type { OrderingContext } from '../context.js';

/** The shortest search whose result is stored. The server searches this many messages in a few milliseconds. */
const LONG_SEARCH = 10_000;
/** More than the server adds to a copied message's payload and headers: two subjects, a header and a record's frame. */
const COPY_OVERHEAD = 4096;

/** The state of a partition stream, compared with the user's stream: its origin. */
export interface CopyInspection extends RecordReading {
  readonly copy: StreamState;
  readonly origin: StreamState;
  readonly records: CopyRecords;
  /** Set if there is proof that the origin was recreated after the record was written. */
  readonly recreation: Recreation | undefined;
  /** The oldest message that is still to be copied. */
  readonly waiting: MessageHead | undefined;
  /** True if the partition stream's bound leaves no room for `waiting`. */
  readonly isHeldBack: boolean;
  /** When a bounded partition stream's consumers last settled a message. Until then, it may have had no room. */
  readonly lastSettledAt: number;
  /** The origin's last sequence that is copied or passed over. */
  readonly position: number;
  /** How many messages are still to be copied, as far as that can be known. */
  readonly uncopied: number;
  /** How far the search for `waiting` got, for the record to keep. */
  readonly searchedUpTo: number | undefined;
  /** The sourcing consumer of a work-queue or interest origin, and its problems. */
  readonly source: { consumer: ConsumerState | undefined; problems: string[] };
}

export interface Recreation {
  /** Where the comparison with the new stream starts. It is `undefined` until a message of that stream is copied. */
  readonly restart: Checkpoint | undefined;
  /** The messages of the new stream that the server has skipped, or is skipping. */
  readonly loss: Loss | undefined;
}

/** Reads the state of a partition stream, and changes nothing. Returns `undefined` if the origin is gone. */
export async function inspectCopy(context: OrderingContext, copy: StreamState): Promise<CopyInspection | undefined> {
  const { broker } = context;
  const { consumer, origin: name, filter } = layoutOf(copy.config);
  const origin = await broker.stream(name);
  if (!origin) return undefined;
  const records = new CopyRecords(context, consumer);
  const reading = await records.read(copy, origin);
  const { record } = reading;
  const source = await inspectOrderedSource(context, copy);
  const recreation = await findRecreation(broker, copy, origin, record);
  const copied = recreation && !recreation.restart ? 0 : await copiedUpTo(broker, copy, origin, record);
  const passed = source.consumer ? await passedBy(broker, origin, source.consumer) : 0;
  const searched = record.originCreated === origin.created ? record.searchedUpTo : undefined;
  const position = Math.max(copied, passed, searched ?? 0);
  const waiting = await firstAfter(broker, origin, filter, position, source.consumer);
  const uncopied = waiting ? countFrom(waiting, copy, origin, source.consumer) : 0;
  const reached = waiting ? waiting.sequence - 1 : origin.lastSequence;
  const searchedUpTo = reached - position >= LONG_SEARCH ? reached : searched;
  const room = await inspectRoom(broker, copy, waiting);
  return { ...reading, ...room, copy, origin, records, recreation, waiting, position, uncopied, searchedUpTo, source };
}

/** Returns the origin's first matching message after `position`. */
async function firstAfter(
  broker: Broker,
  { config, lastSequence, lastStoredAt, now }: StreamState,
  filter: string,
  position: number,
  consumer: ConsumerState | undefined,
): Promise<MessageHead | undefined> {
  if (lastSequence <= position) return undefined;
  try {
    return await broker.readHead(config.name, { next_by_subj: filter, seq: position + 1 });
  } catch (error) {
    if (!consumer || !isUnsafeRead(error)) throw error;
    if (consumer.lag + consumer.unsettled === 0) return undefined;
    // The sourcing consumer shows that a message waits. It is described by the most that is certain: it is not before
    // this sequence, not newer than the origin's last message, and not above `max_payload`.
    const storedAt = String(BigInt(lastStoredAt ?? now) * BigInt(NANOS_PER_MILLI));
    const unknown = { subject: filter, headers: headersFrom([]), size: broker.maxPayload };
    return { stream: config.name, sequence: position + 1, storedAt, ...unknown };
  }
}

async function inspectRoom(
  broker: Broker,
  copy: StreamState,
  waiting: MessageHead | undefined,
): Promise<Pick<CopyInspection, 'isHeldBack' | 'lastSettledAt'>> {
  if (!waiting || boundOf(copy) === Infinity) return { isHeldBack: false, lastSettledAt: 0 };
  const size = waiting.size + COPY_OVERHEAD;
  const consumers = await broker.consumers(copy.config.name, () => false);
  return {
    // With only the message that is always kept, no room can be made, so the copy is stalled rather than held back.
    isHeldBack: copy.messages > 1 && copy.bytes + size > boundOf(copy),
    lastSettledAt: Math.max(0, ...consumers.map(({ lastSettledAt }) => lastSettledAt)),
  };
}

/** Returns the recorded loss, merged with the loss that a recreated origin shows now. */
export function lossOf({ record, recreation }: CopyInspection): Loss | undefined {
  const { loss } = record;
  // A skip is recorded while it is happening, so the server may still have switched to the new stream in time.
  const wasAverted = loss?.cause === 'recreated' && (recreation?.restart?.originSequence || Infinity) <= loss.from;
  return mergeLosses(wasAverted ? undefined : loss, recreation?.loss);
}

export function mergeLosses(known: Loss | undefined, found: Loss | undefined): Loss | undefined {
  if (!known || !found) return known ?? found;
  const cause = known.cause === 'recreated' ? known.cause : found.cause;
  return { from: Math.min(known.from, found.from), to: Math.max(known.to, found.to), cause };
}

/** Returns the origin's last sequence that the partition stream has copied or passed over. */
async function copiedUpTo(broker: Broker, copy: StreamState, origin: StreamState, record: Checkpoint): Promise<number> {
  if (record.copySequence >= copy.lastSequence) return record.originSequence;
  // The last message may have been purged since the partition stream was read, but then there is a later one.
  const newest =
    (await checkpointAt(broker, copy, copy.lastSequence)) ??
    (await checkpointAt(broker, copy, (await broker.stream(copy.config.name))?.lastSequence ?? 0));
  return (newest ?? (await emptiedCheckpoint(broker, copy, origin))).originSequence;
}

/**
 * Returns the last sequence that the sourcing consumer has passed. If there is such a consumer, it holds the start
 * position, and the partition stream does not.
 */
async function passedBy(broker: Broker, origin: StreamState, consumer: ConsumerState): Promise<number> {
  const place = placeOf(consumer);
  if (typeof place === 'string') return 0;
  return (typeof place === 'number' ? place : await sequenceAt(broker, origin, place.getTime())) - 1;
}

/**
 * Estimates how many messages are still to be copied. The server counts a filter's messages only for a consumer, and a
 * partition stream's own figure can be out of date.
 */
function countFrom(
  { sequence }: MessageHead,
  copy: StreamState,
  origin: StreamState,
  consumer: ConsumerState | undefined,
): number {
  const { config, messages, lastSequence } = origin;
  const { filter } = layoutOf(copy.config);
  const takesAll = config.subjects?.every((subject) => covers(filter, subject)) && !config.sources?.length;
  const counted = consumer ? consumer.lag + consumer.unsettled : takesAll ? messages : copy.sourceLag;
  return Math.max(1, Math.min(counted, lastSequence - sequence + 1));
}

/**
 * Detects a recreated origin. A different `created` time is no proof, so the sequences that were copied before that
 * time must also be in use again.
 */
async function findRecreation(
  broker: Broker,
  copy: StreamState,
  origin: StreamState,
  record: CopyRecord,
): Promise<Recreation | undefined> {
  const created = Date.parse(origin.created);
  if (isSameStream(origin, record.originCreated) || record.copiedAt > created) return undefined;
  const boundary = Math.max(await sequenceAt(broker, copy, created), record.copySequence + 1);
  const lastOld = boundary - 1 === record.copySequence ? record : await checkpointAt(broker, copy, boundary - 1);
  const reached = (lastOld ?? record).originSequence;
  if (!reusesSequences(origin, reached)) return undefined;
  // The start of the new stream was purged from the copy, so everything since the record is compared with that stream.
  if (!lastOld) return { restart: { ...record, originSequence: 0 }, loss: undefined };

  const firstNew = await checkpointAt(broker, copy, boundary);
  const first = await broker.readHead(origin.config.name, { next_by_subj: layoutOf(copy.config).filter, seq: 1 });
  const follows = [copy, origin].every(({ serverVersion }) => isAtLeast(serverVersion, FOLLOWS_NEW_ORIGIN));
  const willSkip = follows ? 0 : Math.min(reached, origin.lastSequence);
  const to = firstNew ? firstNew.originSequence - 1 : willSkip;
  const loss = first && first.sequence <= to ? { from: first.sequence, to, cause: 'recreated' as const } : undefined;
  return { restart: firstNew, loss };
}
