import {
  ApiCode,
  type Broker,
  type ConsumerConfig,
  type NewConsumer,
  type StreamState,
  unless,
} from '../broker/broker.js';
import { KeyValue } from '../broker/key-value.js';
import { controlBucket } from '../topology/names.js';
import { apiOf } from '../topology/sources.js';
import { digest } from '../util/text.js';
import type { Link } from './link.js';

/** Says that a source was set up, which tells a consumer that is lost from one that is still to be made. */
export interface SourceRecord {
  readonly v: 1;
  readonly copyCreated: string;
  readonly originCreated: string;
  /** For a named consumer: its settings, for a process without declarations, and a sequence that it has passed. */
  readonly consumer?: NewConsumer & ConsumerConfig;
  readonly settledUpTo?: number;
}

/** The record of an earlier stream of the same name does not count. */
export async function readRecord(broker: Broker, link: Link, copy: StreamState): Promise<SourceRecord | undefined> {
  const record = (await unless([ApiCode.streamNotFound], bucketOf(broker, link).get(keyOf(link))))?.value;
  return record?.copyCreated === copy.created ? record : undefined;
}

export async function writeRecord(broker: Broker, link: Link, record: SourceRecord): Promise<void> {
  await bucketOf(broker, link).put(keyOf(link), record);
}

function bucketOf(broker: Broker, { service }: Link): KeyValue<SourceRecord> {
  return new KeyValue(broker, controlBucket(service));
}

function keyOf({ stream, source, filters }: Link): string {
  const which = source.consumer ? [source.consumer.name] : ['', ...filters];
  return `source.${digest(16, stream, apiOf(source) ?? '', source.name, ...which)}`;
}
