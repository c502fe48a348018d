import { NANOS_PER_MILLI, toNanos } from '../util/duration.js';
import { messageOf } from '../util/error-text.js';
import { parse, type Shape } from '../util/shape.js';
import { ApiCode, type Broker, failedWith, type MessageQuery, type NewStream, type StoredMessage } from './broker.js';
import { CorruptRecord, removeCommand, type ReportCorrupt } from './corrupt-record.js';
import { expectSubjectSequence } from './headers.js';
import { scan } from './scan.js';

export interface Entry<T> {
  key: string;
  /** The value, or `undefined` if an operator deleted the key or a corrupt record cannot be recovered. */
  value: T | undefined;
  /** Set if the record is corrupt. The error has already been reported. */
  corrupt?: CorruptRecord;
  revision: number;
  /** When the entry was written, in milliseconds by the server's clock. */
  writtenAt: number;
}

/** One kind of record in a bucket. */
export interface RecordKind<T = never> {
  /** The record's name in error messages, such as 'lease table'. */
  readonly name: string;
  readonly shape: Shape;
  /** Returns the effect of a corrupt record, and how to fix it. `remove` is the command that deletes the record. */
  advice(remove: string, recovered: unknown): string;
  /**
   * If true, a corrupt record is overwritten with the value that this process last read or wrote. The values stay in
   * memory, so use it only for kinds with one key per handler or stream.
   */
  readonly isRemembered?: boolean;
  /** Builds a substitute for a corrupt record from other data. */
  recover?(key: string, corrupt: { revision: number; writtenAt: number }): Promise<T | undefined>;
}

const ANY_JSON: RecordKind = { name: 'record', shape: () => true, advice: (remove) => `Remove it with ${remove}.` };
const MAX_REMEMBERED_REPORTS = 1000;
/** The size that a bulk read allows for a record. The largest kind holds an error of up to 16 KB. */
const LARGEST_RECORD = 32 * 1024;
const text = new TextDecoder();

/** A NATS key-value bucket of JSON values, accessed through its underlying stream. */
export class KeyValue<T> {
  readonly stream: string;
  private readonly remembered = new Map<string, T>();
  /** The corrupt revisions that were already reported. Some records are read every second, and would flood the log. */
  private readonly reported = new Set<number>();

  constructor(
    private readonly broker: Broker,
    private readonly bucket: string,
    private readonly kind: RecordKind<T> = ANY_JSON,
    private readonly report: ReportCorrupt = () => {},
  ) {
    this.stream = `KV_${bucket}`;
  }

  streamConfig(maxAge: number): NewStream {
    return {
      name: this.stream,
      subjects: [this.subject('>')],
      max_msgs_per_subject: 1,
      max_age: toNanos(maxAge),
      discard: 'new',
      allow_rollup_hdrs: true,
      allow_direct: true,
    };
  }

  subject(key: string): string {
    return `$KV.${this.bucket}.${key}`;
  }

  get(key: string): Promise<Entry<T> | undefined> {
    return this.read({ last_by_subj: this.subject(key) });
  }

  /** Returns the first entry after that revision whose key matches the filter. */
  after(filter: string, revision: number): Promise<Entry<T> | undefined> {
    return this.read({ next_by_subj: this.subject(filter), seq: revision + 1 });
  }

  /** Yields the entries after that revision whose keys match the filter, oldest first, with pipelined reads. */
  async *all(filter: string, revision = 0): AsyncGenerator<Entry<T>> {
    const range = { filter: this.subject(filter), after: revision, largest: LARGEST_RECORD };
    for await (const message of scan(this.broker, this.stream, range)) yield await this.toEntry(message);
  }

  /** Returns the new revision. */
  async put(key: string, value: T): Promise<number> {
    if (this.kind.isRemembered) this.remembered.set(key, value);
    return (await this.broker.publish(this.subject(key), Buffer.from(JSON.stringify(value)))).sequence;
  }

  /**
   * Writes only if the key is at that revision (0 for a new key). Returns the new revision, or `undefined` if another
   * writer was first.
   */
  async replace(key: string, value: T, revision: number): Promise<number | undefined> {
    try {
      const data = Buffer.from(JSON.stringify(value));
      const { sequence } = await this.broker.publish(this.subject(key), data, expectSubjectSequence(revision));
      if (this.kind.isRemembered) this.remembered.set(key, value);
      return sequence;
    } catch (error) {
      if (failedWith(error, ApiCode.wrongLastSequence, ApiCode.wrongLastSequenceInFlight)) return undefined;
      throw error;
    }
  }

  /** Removes that revision without leaving a delete marker. */
  async remove(revision: number): Promise<void> {
    await this.broker.remove(this.stream, revision);
  }

  private async read(query: MessageQuery): Promise<Entry<T> | undefined> {
    const message = await this.broker.read(this.stream, query);
    return message && this.toEntry(message);
  }

  private async toEntry(message: StoredMessage): Promise<Entry<T>> {
    const key = message.subject.slice(this.subject('').length);
    const value = parse<T>(text.decode(message.data), this.kind.shape);
    const entry = { key, value, revision: message.sequence, writtenAt: Number(message.storedAt) / NANOS_PER_MILLI };
    if (value === undefined) return isDeleteMarker(message) ? entry : this.recover(key, entry);
    if (this.kind.isRemembered) this.remembered.set(key, value);
    return entry;
  }

  private async recover(key: string, entry: Entry<T>): Promise<Entry<T>> {
    const { kind, stream, reported } = this;
    const { revision } = entry;
    const remembered = this.remembered.get(key);
    const value = remembered ?? (await kind.recover?.(key, entry));
    let advice = kind.advice(removeCommand(stream, revision), value);
    if (remembered !== undefined) {
      // A failed write is only reported, so that a NATS user with read-only permissions still gets the value.
      await this.replace(key, remembered, revision).catch((error: unknown) => {
        advice += ` This process could not restore it: ${messageOf(error)}.`;
      });
    }
    const corrupt = new CorruptRecord(kind.name, stream, revision, advice);
    if (!reported.has(revision)) this.report(corrupt);
    if (reported.size >= MAX_REMEMBERED_REPORTS) reported.clear();
    reported.add(revision);
    return { ...entry, value, corrupt };
  }
}

function isDeleteMarker({ data, headers }: StoredMessage): boolean {
  return data.length === 0 && (headers.has('KV-Operation') || headers.has('Nats-Marker-Reason'));
}
