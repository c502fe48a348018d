import { ApiCode, type ConsumerConfig, type NewConsumer, type StreamState, unless } from '../../broker/broker.js';
import type { KeyValue, RecordKind } from '../../broker/key-value.js';
import { rewrittenAtStart } from '../../core/storage/control-records.js';
import { allRecords, controlKey, type ControlStore } from '../../core/storage/control-store.js';
import type { OwnStream } from '../../core/storage/own-stream.js';
import { controlBucket } from '../../core/topology/names.js';
import { apiOf } from '../../core/topology/sources.js';
import { isSameStream } from '../../core/topology/stream-time.js';
import * as shape from '../../util/shape.js';
import { digest } from '../../util/text.js';
import type { Link } from './link.js';

/** The record that a source was set up. It tells a lost consumer apart from one that was never created. */
export interface SourceRecord {
  readonly v: 1;
  readonly copyCreated: string;
  readonly originCreated: string;
  /** Set once the origin is proved to be a new stream, because its messages may not prove that later. */
  readonly isOriginNew?: boolean;
  /** A named consumer's settings, for a process that has no declarations. */
  readonly consumer?: NewConsumer & ConsumerConfig;
  /** A sequence that the named consumer has passed. */
  readonly settledUpTo?: number;
}

const COPY_RECORD: RecordKind = {
  name: 'record of a stream with sources',
  shape: shape.object({ stream: shape.text }),
  isRemembered: true,
  advice: (remove) => `status() leaves its sources out. ${rewrittenAtStart(remove)}`,
};

const SOURCE_RECORD: RecordKind = {
  name: 'source record',
  shape: shape.object({
    copyCreated: shape.text,
    originCreated: shape.text,
    consumer: shape.optional(shape.object({ durable_name: shape.text })),
    settledUpTo: shape.optional(shape.count),
  }),
  advice: () =>
    'An instance that declares the stream writes it again. If the sourcing consumer is lost too, check the copy for missing or repeated messages.',
};

/** Stores the declared streams that copy others, and a record for each source, in the control bucket. */
export class SourceStore {
  readonly stream: OwnStream;
  private readonly copies: KeyValue<{ v: 1; stream: string }>;
  private readonly sources: KeyValue<SourceRecord>;

  constructor(private readonly control: ControlStore) {
    this.stream = control.stream;
    this.copies = control.records(COPY_RECORD);
    this.sources = control.records(SOURCE_RECORD);
  }

  async addCopy(stream: string): Promise<void> {
    await this.control.describe(this.copies, controlKey('copy', stream), { v: 1, stream });
  }

  async allCopies(): Promise<string[]> {
    return (await allRecords(this.copies, 'copy.*')).map(({ stream }) => stream);
  }

  /** Ignores a record that was written for an earlier stream of the same name. */
  async read(link: Link, copy: StreamState): Promise<SourceRecord | undefined> {
    const record = (await unless([ApiCode.streamNotFound], this.sources.get(keyOf(link))))?.value;
    return record && isSameStream(copy, record.copyCreated) ? record : undefined;
  }

  async write(link: Link, record: SourceRecord): Promise<void> {
    await this.stream.use(() => this.sources.put(keyOf(link), record));
  }
}

/** Returns the command that deletes a source's record. A running instance then records both streams as they are. */
export function forgetCommand(link: Link): string {
  return `nats kv del ${controlBucket(link.service)} ${keyOf(link)}`;
}

function keyOf({ stream, source, filters }: Link): string {
  const which = source.consumer ? [source.consumer.name] : ['', ...filters];
  return `source.${digest(16, stream, apiOf(source) ?? '', source.name, ...which)}`;
}
