import type { Entry } from '../../../broker/key-value.js';
import { type Head, headOf } from '../../dead-letters/letter-format.js';
import type { BacklogHead, BlockedKeyRecord, KeyAddress } from '../keys/order-store.js';

/** From this many entries on, a backlog is counted by the server, if the NATS user may ask for that. */
export const LONG_BACKLOG = 256;

/** Counts a parked key's backlog, and keeps only what is needed to free the key. */
export class BacklogCount implements KeyAddress {
  readonly consumer: string;
  readonly partition: number;
  readonly key: string;
  /** The record's revision when it was read. */
  readonly revision: number;
  /** The entries so far. */
  seen = 0;
  /** The entries so far that will run. A version that the key has passed does not. */
  count = 0;
  /** The message that parked the key, once it has been seen. */
  failed: Head | undefined;
  readonly failedOrder: number | undefined;
  /** Tells this failure from a later one of the same key. */
  readonly failedAt: string | undefined;
  /** The record without its failure, whose error can have 16 KB. */
  private readonly record: BlockedKeyRecord;
  private readonly isAtGap: boolean;

  constructor({ value, revision }: Entry<BlockedKeyRecord>) {
    const { failure, ...record } = value!;
    this.consumer = record.consumer;
    this.partition = record.partition;
    this.key = record.key;
    this.revision = revision;
    this.record = record;
    this.failedOrder = failure?.order;
    this.failedAt = failure?.failedAt;
    this.isAtGap = failure?.reason === 'gap';
  }

  add(head: BacklogHead): void {
    this.seen++;
    if (head.order >= (this.record.next ?? 0)) this.count++;
    if (head.order === this.failedOrder) this.failed = headOf(head);
  }

  /** Returns the record that lets the key run. */
  freed(): BlockedKeyRecord {
    return { ...this.record, state: 'waiting', acceptsGap: this.isAtGap && this.count > 0 };
  }
}
