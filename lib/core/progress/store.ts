import { ApiCode, type Broker, unless } from '../../broker/broker.js';
import type { ReportCorrupt } from '../../broker/corrupt-record.js';
import { KeyValue, type RecordKind } from '../../broker/key-value.js';
import { controlBucket } from '../topology/names.js';
import * as shape from '../../util/shape.js';
import { digest } from '../../util/text.js';

/** A note this old is from a worker that is gone. */
export const NOTE_LIFETIME = 10_000;
/** The newest notes are kept, so that the record stays far below `max_payload`. */
const MAX_NOTES = 128;
const MAX_TRIES = 3;

/** A worker's decision not to run a handler, as with an open circuit breaker. It is no stall. */
export interface Suspension {
  readonly since: number;
  /** The latest failure of the handler. */
  readonly error: string;
}

/** What one worker knows about one consumer that the server cannot see. Times are the server's, in milliseconds. */
export interface ProgressNote {
  /** The consumer as `<stream>.<name>`, or `table` for a staged handler's rows. */
  readonly source: string;
  readonly worker: string;
  readonly at: number;
  /** When the worker's oldest running message started. */
  readonly runningSince?: number | undefined;
  /** True if the worker has stopped pulling on purpose, because of a rate limit or `maxBacklog`. */
  readonly isResting?: boolean | undefined;
  /** The first and the last time at which the worker had work and made no progress. */
  readonly stuck?: readonly [since: number, until: number] | undefined;
  /** The last error, if the worker is stuck because of errors. */
  readonly error?: string | undefined;
  /** True if the worker is stuck because the server does not confirm its acks. */
  readonly isOfAcks?: boolean | undefined;
  /** Set if the worker has suspended the handler. */
  readonly suspended?: Suspension | undefined;
  /** The sequences of up to two messages that began to fail in the worker after its last success. */
  readonly failing?: readonly number[] | undefined;
}

/** A handler's notes, and when any worker last wrote them. */
export interface ProgressRecord {
  readonly notes: readonly ProgressNote[];
  readonly writtenAt: number;
}

const PROGRESS_RECORD: RecordKind = {
  name: 'progress record',
  shape: shape.object({
    notes: shape.listOf(
      shape.object({
        source: shape.text,
        worker: shape.text,
        at: shape.number,
        runningSince: shape.optional(shape.number),
        stuck: shape.optional(shape.pair(shape.number, shape.number)),
        error: shape.optional(shape.text),
        suspended: shape.optional(shape.object({ since: shape.number, error: shape.text })),
        failing: shape.optional(shape.listOf(shape.number)),
      }),
    ),
  }),
  advice: () => 'It is ignored, and the next note of a worker replaces it.',
};

/** One record for each handler in the control bucket, which its workers write only while they settle nothing. */
export class ProgressStore {
  private readonly bucket: KeyValue<{ v: 1; notes: ProgressNote[] }>;

  constructor(broker: Broker, service: string, report: ReportCorrupt) {
    this.bucket = new KeyValue(broker, controlBucket(service), PROGRESS_RECORD, report);
  }

  async read(handler: string): Promise<ProgressRecord & { revision: number }> {
    const entry = await unless([ApiCode.streamNotFound], this.bucket.get(keyOf(handler)));
    return { notes: entry?.value?.notes ?? [], writtenAt: entry?.writtenAt ?? 0, revision: entry?.revision ?? 0 };
  }

  /**
   * Replaces the worker's notes and drops expired ones. After repeated write conflicts, it leaves that to the next
   * call.
   */
  async write(handler: string, worker: string, own: readonly ProgressNote[], now: number): Promise<void> {
    for (let tries = 0; tries < MAX_TRIES; tries++) {
      const { notes, revision } = await this.read(handler);
      const others = notes.filter((note) => note.worker !== worker && now - note.at < NOTE_LIFETIME);
      const record = { v: 1 as const, notes: [...others, ...own].slice(-MAX_NOTES) };
      if (await this.bucket.replace(keyOf(handler), record, revision)) return;
    }
  }
}

function keyOf(handler: string): string {
  return `progress.${digest(16, handler)}`;
}
