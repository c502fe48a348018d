import { ApiCode, type ConsumerConfig, type NewConsumer, type StreamState, unless } from '../../broker/broker.js';
import type { ControlStore } from '../../core/storage/control-store.js';
import { controlBucket } from '../../core/topology/names.js';
import { apiOf } from '../../core/topology/sources.js';
import { isSameStream } from '../../core/topology/stream-time.js';
import { digest } from '../../util/text.js';
import type { Link } from './link.js';

/** Says that a source was set up, which tells a consumer that is lost from one that is still to be made. */
export interface SourceRecord {
  readonly v: 1;
  readonly copyCreated: string;
  readonly originCreated: string;
  /** Set once the origin has proved to be a new stream, which its messages may not show later. */
  readonly isOriginNew?: boolean;
  /** For a named consumer: its settings, for a process without declarations, and a sequence that it has passed. */
  readonly consumer?: NewConsumer & ConsumerConfig;
  readonly settledUpTo?: number;
}

/** The record of an earlier stream of the same name does not count. */
export async function readRecord(
  control: ControlStore,
  link: Link,
  copy: StreamState,
): Promise<SourceRecord | undefined> {
  const entry = await unless([ApiCode.streamNotFound], control.sources.get(keyOf(link)));
  const record = entry?.value as SourceRecord | undefined;
  return record && isSameStream(copy, record.copyCreated) ? record : undefined;
}

export async function writeRecord(control: ControlStore, link: Link, record: SourceRecord): Promise<void> {
  await control.stream.use(() => control.sources.put(keyOf(link), record));
}

/** Returns the command that makes a running instance record both streams as they are now. */
export function forgetCommand(link: Link): string {
  return `nats kv del ${controlBucket(link.service)} ${keyOf(link)}`;
}

function keyOf({ stream, source, filters }: Link): string {
  const which = source.consumer ? [source.consumer.name] : ['', ...filters];
  return `source.${digest(16, stream, apiOf(source) ?? '', source.name, ...which)}`;
}
