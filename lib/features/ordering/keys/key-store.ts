import type { Message, StoredMessage } from '../../../broker/broker.js';
import { CorruptRecord } from '../../../broker/corrupt-record.js';
import { headersFrom } from '../../../broker/headers.js';
import type { HeldMessage } from '../../../core/delivery/held-message.js';
import type { Job, KeyQueueStore, BlockedKey, Parking } from './key-queue-ports.js';
import { schemeOf } from '../layout.js';
import { type CorruptLetter, headOf, type Letter, parkedLetterId } from '../../dead-letters/letter-format.js';
import {
  backlogAddress,
  type BacklogHead,
  blockedKeyFilter,
  blockedKeyName,
  orderAt,
  positionKey,
} from './order-store.js';
import type { OrderingContext } from '../context.js';
import type { OrderedRoute } from '../options.js';

/** A job with the message that its handler will see. */
export interface MessageJob extends Job {
  readonly message: Message;
  /** The head of the job's backlog entry, which is needed to remove the entry. */
  head?: BacklogHead;
  /** Set if the job's backlog entry cannot be read. Such a job must not run, and it parks its key. */
  readonly corrupt?: Error;
  /** The job's latest attempt. */
  run?: HeldMessage;
}

/** Returns the id under which a job in a parked key's backlog is listed among the dead letters. */
export function deadLetterIdOf({ head, entry }: MessageJob): string | undefined {
  return head && entry !== undefined ? parkedLetterId({ head, entry }) : undefined;
}

/** Reads and writes the version positions, blocked-key records and backlogs of one partition's keys. */
export class KeyStore implements KeyQueueStore<MessageJob> {
  private readonly consumer: string;
  private readonly scheme: string;
  /** The keys that earlier owners left waiting. Their first job may be what crashed those owners. */
  private readonly inherited = new Set<string>();
  private lastReadRevision = 0;

  constructor(
    private readonly context: OrderingContext,
    route: OrderedRoute,
    private readonly partition: number,
    private readonly crashedOwners: number,
    /** Repeats the call until it succeeds, and only while the partition's lease is safe. */
    private readonly retryUntilSuccess: <T>(call: () => Promise<T>) => Promise<T>,
  ) {
    this.consumer = route.consumer;
    this.scheme = schemeOf(route.ordering);
  }

  /** Returns the records of blocked keys that were written since the last call. */
  async newBlockedKeys(): Promise<[key: string, blockedKey: BlockedKey][]> {
    const blockedKeys: [string, BlockedKey][] = [];
    const isFirstRead = this.lastReadRevision === 0;
    for (;;) {
      const filter = blockedKeyFilter(this.consumer, this.partition);
      const entry = await this.inBucket(() => this.context.order.blockedKeys.after(filter, this.lastReadRevision));
      if (!entry) return blockedKeys;
      this.lastReadRevision = entry.revision;
      if (isFirstRead && entry.value?.state === 'waiting') this.inherited.add(entry.value.key);
      if (entry.value) blockedKeys.push([entry.value.key, { ...entry.value, revision: entry.revision }]);
    }
  }

  async readPosition(key: string): Promise<number | undefined> {
    return (await this.inBucket(() => this.context.order.positions.get(positionKey(this.consumer, key))))?.value?.next;
  }

  async writePosition(key: string, next: number): Promise<void> {
    await this.inBucket(() => this.context.order.positions.put(positionKey(this.consumer, key), { v: 1, next }));
  }

  async block(key: string, parking?: Parking, failed?: MessageJob): Promise<BlockedKey> {
    const { deadLetters, order } = this.context;
    const record = {
      v: 1 as const,
      consumer: this.consumer,
      partition: this.partition,
      key,
      state: parking ? ('parked' as const) : ('waiting' as const),
      scheme: this.scheme,
      next: parking?.next,
      failure: parking && {
        ...deadLetters.store.describe(parking.reason, parking.error, failed?.run?.attempt ?? 0),
        order: parking.order,
      },
    };
    return { ...record, revision: await this.inBucket(() => order.blockedKeys.put(blockedKeyName(record), record)) };
  }

  unblock({ revision }: BlockedKey): Promise<void> {
    return this.inBucket(() => this.context.order.blockedKeys.remove(revision));
  }

  append(key: string, job: MessageJob): Promise<number> {
    const { consumer, partition, context } = this;
    const { backlogs } = context.order;
    const { stream, sequence, storedAt } = job.message;
    const addedAt = new Date(context.clock.now()).toISOString();
    const head = {
      ...headOf({ stream, consumer, sequence, storedAt }),
      partition,
      key,
      order: job.order,
      addedAt,
    };
    const address = backlogAddress(head, job.order);
    return this.retryUntilSuccess(async () => {
      const letter = (await backlogs.add(address, head, job.message)) ?? (await backlogs.after(address, 0));
      if (!letter) throw new Error(`A message was discarded from the backlog of ${consumer} while it was being added`);
      job.head = letter.head;
      return letter.entry;
    });
  }

  after(key: string, entry: number): Promise<MessageJob | undefined> {
    return this.read(backlogAddress({ consumer: this.consumer, key }, '*'), entry);
  }

  find(key: string, order: number): Promise<MessageJob | undefined> {
    return this.read(backlogAddress({ consumer: this.consumer, key }, order), 0);
  }

  remove({ head, entry }: MessageJob): Promise<void> {
    if (head) this.inherited.delete(head.key);
    return this.retryUntilSuccess(() => this.context.order.backlogs.remove({ head, entry: entry! }));
  }

  private read(address: string, after: number): Promise<MessageJob | undefined> {
    return this.retryUntilSuccess(async () => {
      const letter = await this.context.order.backlogs.next(address, after);
      const job = letter && (letter.head ? await this.toJob(letter) : this.toCorruptJob(letter));
      if (job?.corrupt) this.context.notifier.report(job.corrupt, { source: 'ordering', consumer: this.consumer });
      return job;
    });
  }

  private async toJob(letter: Letter<BacklogHead>): Promise<MessageJob> {
    const { head, entry } = letter;
    const { backlogs } = this.context.order;
    const { stream, sequence, storedAt, order, key } = head;
    const original = await backlogs.open(letter);
    if (original instanceof CorruptRecord) {
      const subject = backlogs.subject(backlogAddress(head, order));
      const empty = { stream, sequence, storedAt, subject, headers: headersFrom([]), data: new Uint8Array(0) };
      return { order, entry, head, message: delivered(empty, 1), corrupt: original };
    }
    const deliveryCount = 1 + (this.inherited.has(key) ? this.crashedOwners : 0);
    return { order, entry, head, message: delivered({ ...original, stream, sequence, storedAt }, deliveryCount) };
  }

  private toCorruptJob(letter: CorruptLetter): MessageJob {
    const corrupt = this.context.order.backlogs.corruption(letter);
    return { order: orderAt(letter.address), entry: letter.entry, message: delivered(letter.message, 1), corrupt };
  }

  private inBucket<T>(call: () => Promise<T>): Promise<T> {
    return this.retryUntilSuccess(() => this.context.order.stream.use(call));
  }
}

function delivered(message: StoredMessage, deliveryCount: number): Message {
  return { ...message, deliveryCount, deliverySequence: 0, time: Number(message.storedAt), size: message.data.length };
}
