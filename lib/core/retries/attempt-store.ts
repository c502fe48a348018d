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
const KEY = /^(\w+)\.(\d+)\.(\d+)(?:\.(\d+))?$/;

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

/** The wait after a message's last failure. */
export interface Retry {
  /** When it ends, by the worker's clock. */
  at: number;
  /** Its length from the writing of the record. It becomes 0 when an operator ends the wait, or a long wait is over. */
  delay: number;
  /** The record's counts when it began. If they differ now, the message has been delivered since. */
  failures?: number;
  handBacks?: number;
  /** The count of the delivery that failed. */
  delivery?: number;
  /** The digest of the message's key, if the handler has keys. */
  key?: string;
  /** Set if the handler may have got a copy of the message, because the user's stream can lose the original first. */
  subject?: string;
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
  retry?: Retry;
  /** When an operator last ended a wait, by the clock of the server, or of the database for a staged message. */
  hurriedAt?: number;
  /** Since when each failure of the message has used no attempt. */
  postponedSince?: number | undefined;
  /** Set if the message must become a dead letter, and must not run again. */
  verdict?: DeadLetterReason;
  givenUp?: GivenUp;
}

/** A record as the bucket holds it. */
export interface StoredAttempts {
  readonly position: Position;
  readonly record: AttemptRecord;
  readonly revision: number;
  /** When it was written, in milliseconds by the server's clock. */
  readonly writtenAt: number;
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
    retry: shape.optional(
      shape.object({
        at: shape.number,
        delay: shape.number,
        key: shape.optional(shape.text),
        subject: shape.optional(shape.text),
      }),
    ),
    hurriedAt: shape.optional(shape.number),
    postponedSince: shape.optional(shape.number),
    givenUp: shape.optional(shape.object({ id: shape.text, at: shape.date })),
  }),
  advice: () => 'It is replaced, and the attempts of its message are counted from the start. There is nothing to do.',
};

export function emptyRecord(): AttemptRecord {
  return { v: 1, failures: 0, handBacks: 0, crashes: 0 };
}

/** Returns the record of a message whose wait an operator has ended at that time. */
export function hurried(record: AttemptRecord, now: number): AttemptRecord {
  const at = Math.round(now);
  return { ...record, retry: { ...record.retry, at, delay: 0 }, hurriedAt: at };
}

/** Returns true if an operator has only just ended a wait of the message, so that this request is a double click. */
export function wasJustHurried({ hurriedAt = -Infinity }: AttemptRecord, now: number, margin: number): boolean {
  return Math.abs(now - hurriedAt) < margin;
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
      access: { worker: ['write', 'read', 'delete'], operator: ['write', 'read', 'delete'] },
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

  /**
   * Yields the revision of each record that was written after that revision, oldest first, with the record itself if
   * it is readable and belongs to one of the handlers. With `sequence`, there must be one handler.
   */
  async *scan(
    handlers: readonly Pick<Position, 'stream' | 'consumer'>[],
    { after = 0, sequence }: { after?: number; sequence?: number },
  ): AsyncGenerator<{ revision: number; found: StoredAttempts | undefined }> {
    const byDigest = new Map(
      handlers.map(({ stream, consumer }) => [digest(16, stream, consumer), { stream, consumer }]),
    );
    const filter = `${byDigest.size === 1 ? [...byDigest.keys()][0] : '*'}.${sequence ?? '*'}.>`;
    for await (const { key, value: record, revision, writtenAt } of this.bucket.all(filter, after)) {
      const [, name = '', ownSequence, storedAt = '', generation = 0] = KEY.exec(key) ?? [];
      const handler = byDigest.get(name);
      const position = handler && {
        ...handler,
        sequence: Number(ownSequence),
        storedAt,
        generation: Number(generation),
      };
      yield { revision, found: position && record && { position, record, revision, writtenAt } };
    }
  }

  /** Returns the revision of the stored record. Unlike `read`, it never recreates the bucket, so it suits an operator. */
  async revisionOf(position: Position): Promise<number | undefined> {
    return (await this.bucket.get(keyOf(position)))?.revision;
  }

  /** Writes the record if it is still at that revision. Returns the new revision, or `undefined` if it has changed. */
  replace(position: Position, record: AttemptRecord, revision: number): Promise<number | undefined> {
    return this.bucket.replace(keyOf(position), record, revision);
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
