import type { Broker, StreamState } from '../../../broker/broker.js';
import { KeyValue, type RecordKind } from '../../../broker/key-value.js';
import { originSequence } from './sourced-message.js';
import { COPY_ID_METADATA, ORIGIN_CREATED_METADATA, orderBucket } from '../../../core/topology/names.js';
import { isSameStream, reusesSequences, sequenceAt, storedAtOf } from '../../../core/topology/stream-time.js';
import * as shape from '../../../util/shape.js';
import { digest } from '../../../util/text.js';
import type { OrderingContext } from '../context.js';

/** A message of the partition stream. Every message of the origin up to this one is accounted for. */
export interface Checkpoint {
  readonly copySequence: number;
  readonly originSequence: number;
  /** When the message was copied, in milliseconds. */
  readonly copiedAt: number;
}

/** A range of the origin's messages that are missing from the partition stream, and were not dead-lettered. */
export interface Loss {
  readonly from: number;
  readonly to: number;
  /** `recreated`: the server skipped all messages in the range. `dropped`: it skipped some of them. */
  readonly cause: 'recreated' | 'dropped';
}

/** How far a partition stream has been compared with its origin. */
export interface CopyRecord extends Checkpoint {
  readonly v: 1;
  readonly copyId?: string | undefined;
  readonly copyCreated: string;
  readonly originCreated: string;
  /** The origin has nothing more to copy up to this sequence, so the next search can start here. */
  readonly searchedUpTo?: number | undefined;
  readonly loss?: Loss | undefined;
}

export interface RecordReading {
  readonly record: CopyRecord;
  readonly revision: number;
  readonly isStored: boolean;
}

const COPY_RECORD: RecordKind = {
  name: 'checkpoint of an ordered copy',
  shape: shape.object({
    copyCreated: shape.text,
    originCreated: shape.text,
    copySequence: shape.count,
    originSequence: shape.count,
    copiedAt: shape.number,
    searchedUpTo: shape.optional(shape.count),
    loss: shape.optional(shape.object({ from: shape.count, to: shape.count, cause: shape.text })),
  }),
  advice: () => 'A worker replaces it. A loss of messages that it recorded is no longer reported.',
};

/** The stored record of one ordered handler's partition stream. */
export class CopyRecords {
  /** The command that an operator runs to clear a loss, after dealing with it. */
  readonly clearCommand: string;
  private readonly records: KeyValue<CopyRecord>;
  private readonly key: string;

  constructor(
    private readonly context: OrderingContext,
    consumer: string,
  ) {
    const { broker, notifier, settings } = context;
    const bucket = orderBucket(settings.service);
    this.key = `copy.${digest(16, consumer)}`;
    this.clearCommand = `nats kv del ${bucket} ${this.key}`;
    this.records = new KeyValue(broker, bucket, COPY_RECORD, (error) =>
      notifier.report(error, { source: 'ordering', consumer }),
    );
  }

  /**
   * Returns the stored record. Without one, returns a new record at the earliest checkpoint that can still be found.
   */
  async read(copy: StreamState, origin: StreamState): Promise<RecordReading> {
    const { broker } = this.context;
    const entry = await this.records.get(this.key);
    const revision = entry?.revision ?? 0;
    if (entry?.value && isRecordOf(copy, entry.value)) return { record: entry.value, revision, isStored: true };
    const { metadata = {} } = copy.config;
    const isCleared = entry && !entry.value && !entry.corrupt && entry.writtenAt > Date.parse(copy.created);
    const record: CopyRecord = {
      v: 1,
      copyId: metadata[COPY_ID_METADATA],
      copyCreated: copy.created,
      // A partition stream that was created from a manifest does not have its origin's time.
      originCreated: (!isCleared && metadata[ORIGIN_CREATED_METADATA]) || origin.created,
      ...((isCleared && (await checkpointAt(broker, copy, copy.lastSequence))) ||
        (await firstCheckpoint(broker, copy, origin))),
    };
    return { record, revision, isStored: false };
  }

  /** Returns the new revision, or `undefined` if another worker or an operator wrote first. */
  replace(record: CopyRecord, revision: number): Promise<number | undefined> {
    return this.records.replace(this.key, record, revision);
  }
}

/** Returns `undefined` if the partition stream does not have that message any more. */
export async function checkpointAt(
  broker: Broker,
  { config }: StreamState,
  sequence: number,
): Promise<Checkpoint | undefined> {
  const message = sequence > 0 ? await broker.readHead(config.name, { seq: sequence }) : undefined;
  if (!message) return undefined;
  return { copySequence: sequence, originSequence: originSequence(message.headers), copiedAt: storedAtOf(message) };
}

function isRecordOf(copy: StreamState, { copyId, copyCreated, copySequence, copiedAt }: CopyRecord): boolean {
  const id = copy.config.metadata?.[COPY_ID_METADATA];
  if (id ?? copyId) return id === copyId;
  // A partition stream that the first release created has no id.
  return isSameStream(copy, copyCreated) || copiedAt > Date.parse(copy.created) || !reusesSequences(copy, copySequence);
}

async function firstCheckpoint(broker: Broker, copy: StreamState, origin: StreamState): Promise<Checkpoint> {
  const first = Math.max(copy.config.first_seq ?? 0, 1);
  const { opt_start_seq: start = 1, opt_start_time: startTime } = copy.config.sources![0]!;
  if (copy.firstSequence <= first) {
    const from = startTime ? await sequenceAt(broker, origin, Date.parse(startTime)) : start;
    return { copySequence: first - 1, originSequence: Math.max(from - 1, 0), copiedAt: Date.parse(copy.created) };
  }
  const oldest = await broker.readHead(copy.config.name, { next_by_subj: '>', seq: copy.firstSequence });
  const checkpoint = oldest && (await checkpointAt(broker, copy, oldest.sequence));
  return checkpoint ?? emptiedCheckpoint(broker, copy, origin);
}

/**
 * Returns the checkpoint of a partition stream that an operator has emptied. Only the time of its last message shows
 * how far the copy has got.
 */
export async function emptiedCheckpoint(broker: Broker, copy: StreamState, origin: StreamState): Promise<Checkpoint> {
  const copiedAt = copy.lastStoredAt ?? copy.now;
  const next = await sequenceAt(broker, origin, copiedAt + 1);
  return { copySequence: copy.lastSequence, originSequence: next - 1, copiedAt };
}
