import type { Broker } from '../../../broker/broker.js';
import { CorruptRecord, type ReportCorrupt } from '../../../broker/corrupt-record.js';
import { type Entry, KeyValue } from '../../../broker/key-value.js';
import type { BlockedKey } from './key-queue-ports.js';
import type { LeaseTable } from '../leases/lease-table.js';
import { backlogStream, backlogSubjectPrefix, orderBucket } from '../../../core/topology/names.js';
import { digest } from '../../../util/text.js';
import type { Failure } from '../../dead-letters/store.js';
import { MessageStore } from '../../dead-letters/message-store.js';
import { MessageWriter } from '../../dead-letters/message-writer.js';
import type { Head } from '../../dead-letters/letter-format.js';
import { BACKLOG_ENTRY, KEY_IS_PARKED, LEASE_TABLE, BLOCKED_KEY, POSITION } from './order-records.js';
import { OwnStream } from '../../../core/storage/own-stream.js';

/** Identifies one key of one ordered handler. */
export interface KeyAddress {
  readonly consumer: string;
  readonly partition: number;
  readonly key: string;
}

export interface BlockedKeyRecord extends KeyAddress, Omit<BlockedKey, 'revision' | 'isInherited'> {
  readonly v: 1;
  /** The scheme that determined the key's partition and its backlog's order. Empty if a corrupt record lost it. */
  readonly scheme: string;
  /** The failure that parked the key, with the order of the message that failed. */
  readonly failure?: (Failure & { order: number }) | undefined;
}

export interface BacklogHead extends Head, KeyAddress {
  order: number;
  addedAt: string;
}

/**
 * The durable state of ordered handlers: a bucket for lease tables, version positions and the records of blocked keys,
 * and a stream for the keys' backlogs.
 */
export class OrderStore {
  readonly stream: OwnStream;
  readonly tables: KeyValue<LeaseTable>;
  readonly positions: KeyValue<{ v: 1; next: number }>;
  readonly blockedKeys: KeyValue<BlockedKeyRecord>;
  readonly backlogs: MessageStore<BacklogHead>;
  readonly backlogWriter: MessageWriter<BacklogHead>;

  constructor(broker: Broker, service: string, report: ReportCorrupt) {
    const bucket = orderBucket(service);
    this.tables = new KeyValue(broker, bucket, LEASE_TABLE, report);
    this.positions = new KeyValue(broker, bucket, POSITION, report);
    this.blockedKeys = new KeyValue(
      broker,
      bucket,
      { ...BLOCKED_KEY, recover: (key, entry) => this.parkedInPlaceOfCorrupt(key, entry) },
      report,
    );
    this.stream = new OwnStream(broker, this.tables.streamConfig(0));
    this.backlogs = new MessageStore(broker, backlogStream(service), backlogSubjectPrefix(service), BACKLOG_ENTRY);
    this.backlogWriter = new MessageWriter(broker, this.backlogs);
  }

  async *allBlockedKeys(consumer: string): AsyncGenerator<BlockedKeyRecord> {
    for await (const { value } of this.blockedKeys.all(blockedKeyFilter(consumer))) if (value) yield value;
  }

  /** Returns the record of the blocked key that has a backlog entry at that address. */
  async blockedKeyAt(address: string): Promise<BlockedKeyRecord | undefined> {
    const [consumer, keyDigest] = address.split('.');
    return (await this.blockedKeys.after(`mark.${digest(16, consumer!)}.*.${keyDigest}`, 0))?.value;
  }

  /**
   * Returns a substitute for a blocked key's corrupt record. Whether the key was parked is unknown, so a key with a
   * backlog is parked and waits for an operator.
   */
  private async parkedInPlaceOfCorrupt(
    name: string,
    { revision, writtenAt }: Pick<Entry<unknown>, 'revision' | 'writtenAt'>,
  ): Promise<BlockedKeyRecord | undefined> {
    for await (const { head } of this.backlogs.all(`*.${name.split('.').at(-1)}.*`)) {
      if (blockedKeyName(head) !== name) continue;
      const { consumer, partition, key, order } = head;
      const corrupt = new CorruptRecord(BLOCKED_KEY.name, this.stream.name, revision, KEY_IS_PARKED);
      const error = { name: corrupt.name, message: corrupt.message, stack: '' };
      const failure = {
        reason: 'parked' as const,
        error,
        attempts: 0,
        failedAt: new Date(writtenAt).toISOString(),
        order,
      };
      return { v: 1, consumer, partition, key, state: 'parked', scheme: '', failure };
    }
    return undefined;
  }
}

export function tableKey(consumer: string): string {
  return `table.${digest(16, consumer)}`;
}

/** The key leaves out the partition, so that positions survive a change of the partition count. */
export function positionKey(consumer: string, key: string): string {
  return `position.${digest(16, consumer)}.${digest(32, key)}`;
}

export function blockedKeyName({ consumer, partition, key }: KeyAddress): string {
  return `mark.${digest(16, consumer)}.${partition}.${digest(32, key)}`;
}

export function blockedKeyFilter(consumer: string, partition?: number): string {
  return `mark.${digest(16, consumer)}.${partition ?? '*'}.*`;
}

/** Returns the filter for one key's record, in whichever partition it is. */
export function blockedKeyFilterOf(consumer: string, key: string): string {
  return `mark.${digest(16, consumer)}.*.${digest(32, key)}`;
}

/** Returns the address of one job in the key's backlog, or with `*` the filter for all of them. */
export function backlogAddress({ consumer, key }: Omit<KeyAddress, 'partition'>, order: number | '*'): string {
  return `${consumer}.${digest(32, key)}.${order}`;
}

/** Returns the filter for the backlogs of all of a handler's keys. */
export function backlogFilter(consumer: string): string {
  return `${consumer}.*.*`;
}

/** Returns the order in a backlog entry's address, or 0 if it has none. */
export function orderAt(address: string): number {
  return Number(/\.(\d{1,15})$/.exec(address)?.[1] ?? 0);
}
