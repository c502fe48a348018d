import type { Broker } from '../../broker/broker.js';
import { KeyValue, type RecordKind } from '../../broker/key-value.js';
import type { DeadLetterReason, Delivery } from '../delivery/delivery.js';
import { attemptsBucket } from '../topology/names.js';
import { DAY } from '../../util/duration.js';
import { type StoredError, storeError } from '../../util/error-text.js';
import * as shape from '../../util/shape.js';
import { digest } from '../../util/text.js';
import { isStreamFull, OwnStream } from '../storage/own-stream.js';
import type { OwnStreamUse } from '../needs/own-stream-needs.js';
import { deleteSubject, readSubject } from '../topology/permissions.js';
import { Overflow } from './overflow.js';

/**
 * The lifetime is longer than the longest retry delay. It is only for orphaned records, as the record of a settled
 * message is removed at once.
 */
const RECORD_LIFETIME = 35 * DAY;
const MAX_ERROR_BYTES = 16 * 1024;

/** Identifies a message for one consumer permanently. A recreated stream reuses sequences, but not storage times. */
export type Position = Pick<Delivery, 'stream' | 'consumer' | 'sequence' | 'storedAt'> & {
  /** The number of times that the message has been redriven. */
  readonly generation?: number;
};

/** Identifies one decision to give a message up, so that a dead letter that is written twice can be deduplicated. */
export interface GivenUp {
  readonly id: string;
  readonly at: string;
}

export interface AttemptRecord {
  v: 1;
  failures: number;
  /** The number of deliveries that ended for a reason other than the message itself. */
  handBacks: number;
  /** The number of consecutive runs in isolation that started and never ended. */
  crashes: number;
  error?: StoredError;
  /** When the retry is due. Operators read it, and so does the next owner of a partition. */
  retry?: { at: number; delay: number };
  /** Since when each failure of the message has used no attempt. */
  postponedSince?: number | undefined;
  /** Set if the message must become a dead letter, and must not run again. */
  verdict?: DeadLetterReason;
  givenUp?: GivenUp;
}

export const STORED_ERROR = shape.object({ name: shape.text, message: shape.text, stack: shape.text });

/** The shape leaves out `verdict`, because a user's interceptor can return any reason. */
export const ATTEMPT_RECORD: RecordKind = {
  name: 'attempt record',
  shape: shape.object({
    failures: shape.count,
    handBacks: shape.count,
    crashes: shape.count,
    error: shape.optional(STORED_ERROR),
    retry: shape.optional(shape.object({ at: shape.number, delay: shape.number })),
    postponedSince: shape.optional(shape.number),
    givenUp: shape.optional(shape.object({ id: shape.text, at: shape.date })),
  }),
  advice: () => 'It is replaced, and the attempts of its message are counted from the start. There is nothing to do.',
};

export function emptyRecord(): AttemptRecord {
  return { v: 1, failures: 0, handBacks: 0, crashes: 0 };
}

/** Returns the error in its stored form, truncated so that the record fits in one message. */
export function describeWithin(maxPayload: number, error: Error): StoredError {
  return storeError(error, Math.min(MAX_ERROR_BYTES, maxPayload / 4));
}

/** The service's attempt records. */
export class AttemptStore {
  readonly stream: OwnStream;
  private readonly bucket: KeyValue<AttemptRecord>;
  private readonly overflow = new Overflow<AttemptRecord>();

  constructor(
    private readonly broker: Broker,
    service: string,
    private readonly report: (error: Error) => void,
  ) {
    this.bucket = new KeyValue(broker, attemptsBucket(service), ATTEMPT_RECORD, report);
    this.stream = new OwnStream(broker, this.bucket.streamConfig(RECORD_LIFETIME));
  }

  get use(): OwnStreamUse {
    const { stream } = this;
    return {
      stream,
      purpose: 'attempts of failed messages',
      access: { worker: ['write', 'read', 'delete'], operator: ['read', 'delete'] },
      probes: [this.bucket.subject('0.0.0'), readSubject(stream.name), deleteSubject(stream.name)],
    };
  }

  describe(error: Error): StoredError {
    return describeWithin(this.broker.maxPayload, error);
  }

  async read(position: Position): Promise<{ record: AttemptRecord; revision: number } | undefined> {
    const key = keyOf(position);
    const entry = await this.stream.use(() => this.bucket.get(key));
    const kept = this.overflow.get(key);
    // Another worker may have stored a later record since this one was refused.
    if (kept && outcomesIn(kept.record) >= outcomesIn(entry?.value ?? emptyRecord())) return kept;
    this.overflow.forget(key);
    if (entry?.corrupt) return { record: emptyRecord(), revision: entry.revision };
    return entry?.value && { record: entry.value, revision: entry.revision };
  }

  /** Returns the record's revision. */
  async write(position: Position, record: AttemptRecord): Promise<number> {
    const key = keyOf(position);
    try {
      const revision = await this.stream.use(() => this.bucket.put(key, record));
      this.overflow.forget(key);
      return revision;
    } catch (error) {
      if (!isStreamFull(error)) throw error;
      this.report(new Error(`Attempts are counted in this process only, because ${error.message}.`, { cause: error }));
      return this.overflow.put(key, record);
    }
  }

  async remove(revision: number): Promise<void> {
    if (revision > 0) return this.bucket.remove(revision);
    const key = this.overflow.remove(revision);
    const earlier = key && (await this.bucket.get(key));
    if (earlier) await this.bucket.remove(earlier.revision);
  }
}

function outcomesIn({ failures, handBacks, verdict }: AttemptRecord): number {
  return verdict ? Infinity : failures + handBacks;
}

function keyOf({ stream, consumer, sequence, storedAt, generation }: Position): string {
  return `${digest(16, stream, consumer)}.${sequence}.${storedAt}${generation ? `.${generation}` : ''}`;
}
