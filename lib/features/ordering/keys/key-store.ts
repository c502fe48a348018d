import { failedWith, type Message, type StoredMessage } from '../../../broker/broker.js';
import { CorruptRecord } from '../../../broker/corrupt-record.js';
import { headersFrom } from '../../../broker/headers.js';
import type { HeldMessage } from '../../../core/delivery/held-message.js';
import type { GivesUp, Job, KeyQueueStore, BlockedKey, Parking, Position } from './key-queue-ports.js';
import { schemeOf } from '../layout.js';
import { type CorruptLetter, headOf, type Letter, parkedLetterId } from '../../dead-letters/letter-format.js';
import {
  backlogAddress,
  type BacklogHead,
  blockedKeyFilter,
  blockedKeyName,
  type BlockedKeyRecord,
  type KeyAddress,
  orderAt,
  positionKey,
} from './order-store.js';
import type { OrderingContext } from '../context.js';
import type { OrderedRoute } from '../options.js';

/** A write with no answer may still be stored for this long. Its job would then run again, after later ones. */
const LATE_WRITE_TIME = 10_000;

const RECORDS_PER_READ = 256;

/** A job with the message that its handler will see. */
export interface MessageJob extends Job {
  readonly message: Message;
  /** The head of the job's backlog entry, which is needed to remove the entry. */
  head?: BacklogHead;
  /** Set if the job's backlog entry cannot be read. Such a job must not run, and it parks its key. */
  readonly corrupt?: Error;
  /** Set if the backlog may have parts of the job and no entry. It removes them. */
  afterAck?: (() => Promise<void>) | undefined;
  /** The job's latest attempt. It is dropped while the job waits for a retry. */
  run?: HeldMessage | undefined;
}

/** Returns the id under which a job in a parked key's backlog is listed among the dead letters. */
export function deadLetterIdOf({ head, entry }: MessageJob): string | undefined {
  return head && entry !== undefined ? parkedLetterId({ head, entry }) : undefined;
}

/** Reads and writes the version positions, blocked-key records and backlogs of one partition's keys. */
export class KeyStore implements KeyQueueStore<MessageJob> {
  private readonly consumer: string;
  private readonly scheme: string;
  private readonly startedAt: number;
  /** The bucket's last revision when this owner began, if an earlier owner crashed. */
  private inheritedUpTo = 0;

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
    this.startedAt = context.clock.now();
  }

  /** Call it before anything is read. */
  async open(): Promise<void> {
    if (this.crashedOwners === 0) return;
    const { broker, order } = this.context;
    this.inheritedUpTo = (await this.inBucket(() => broker.stream(order.stream.name)))?.lastSequence ?? 0;
  }

  async readBlockedKey(key: string): Promise<BlockedKey | undefined> {
    const name = blockedKeyName({ consumer: this.consumer, partition: this.partition, key });
    const entry = await this.inBucket(() => this.context.order.blockedKeys.get(name));
    return entry?.value && this.toBlockedKey(entry.value, entry.revision);
  }

  blockedKeysAfter(revision: number): Promise<{ found: [string, BlockedKey][]; hasMore: boolean }> {
    const filter = blockedKeyFilter(this.consumer, this.partition);
    return this.inBucket(async () => {
      const found: [string, BlockedKey][] = [];
      // A scan can see the end before it has read the middle, and then misses a record that a redrive moves to the end.
      // So only a scan that finds nothing proves that there is no more.
      for (let from = -1, last = revision; last > from;) {
        from = last;
        for await (const entry of this.context.order.blockedKeys.all(filter, from)) {
          last = entry.revision;
          if (entry.value) found.push([entry.value.key, this.toBlockedKey(entry.value, last)]);
          if (found.length === RECORDS_PER_READ) return { found, hasMore: true };
        }
      }
      return { found, hasMore: false };
    });
  }

  async readPosition(key: string): Promise<Position> {
    const entry = await this.inBucket(() => this.context.order.positions.get(positionKey(this.consumer, key)));
    return { next: entry?.value?.next, revision: entry?.revision ?? 0 };
  }

  /**
   * The write is conditional, because one that the network held up can arrive after later ones. It would put the key
   * back to a version that has run, and for which the key would then wait.
   */
  writePosition(key: string, next: number, revision: number): Promise<number> {
    const { positions } = this.context.order;
    const name = positionKey(this.consumer, key);
    const replace = (expected: number): Promise<number | undefined> =>
      positions.replace(name, { v: 1, next }, expected);
    return this.inBucket(async () => {
      const written = await replace(revision);
      if (written !== undefined) return written;
      const stored = await positions.get(name);
      const current =
        stored?.value && stored.value.next >= next ? stored.revision : await replace(stored?.revision ?? 0);
      if (current === undefined)
        throw new Error(`Another write of a key's position in ${this.consumer} is in progress`);
      return current;
    });
  }

  block(
    key: string,
    waiting: Pick<BlockedKey, 'next' | 'acceptsGap' | 'gap'>,
    givesUp: GivesUp,
  ): Promise<BlockedKey | undefined> {
    return this.writeBlockedKey(key, { state: 'waiting', ...waiting }, givesUp);
  }

  park(
    key: string,
    { order, next, reason, error }: Parking,
    failed: MessageJob | undefined,
    givesUp: GivesUp,
  ): Promise<BlockedKey | undefined> {
    const failure = { ...this.context.deadLetters.store.describe(reason, error, failed?.run?.attempt ?? 0), order };
    return this.writeBlockedKey(key, { state: 'parked', next, failure }, givesUp);
  }

  unblock({ revision }: BlockedKey): Promise<void> {
    return this.inBucket(() => this.context.order.blockedKeys.remove(revision));
  }

  async append(key: string, job: MessageJob, givesUp: GivesUp): Promise<number | undefined> {
    const { consumer } = this;
    const { broker, order } = this.context;
    const { backlogs, backlogWriter } = order;
    const head = this.backlogHead(key, job);
    const address = backlogAddress(head, job.order);
    const added = await this.write(givesUp, async () => {
      const letter = (await backlogWriter.add(address, head, job.message)) ?? (await backlogs.after(address, 0));
      if (!letter) throw new Error(`A message was discarded from the backlog of ${consumer} while it was being added`);
      return letter;
    });
    // A full server can refuse a message that it has already, from an earlier owner or from a try that got no answer.
    const letter = added ?? (await this.retryUntilSuccess(() => backlogs.after(address, 0, broker.maxPayload)));
    if (letter) job.head = letter.head;
    job.afterAck = letter ? undefined : this.strayPartsRemover(head);
    return letter?.entry;
  }

  /** Has the job's ack remove any parts that an earlier owner wrote of it, before that owner crashed or found no room. */
  inheritStrayParts(key: string, job: MessageJob): void {
    if (job.message.deliveryCount <= 1 || !this.context.order.backlogWriter.maySplit(job.size)) return;
    job.afterAck ??= this.strayPartsRemover(this.backlogHead(key, job));
  }

  after(key: string, entry: number): Promise<MessageJob | undefined> {
    return this.read(backlogAddress({ consumer: this.consumer, key }, '*'), entry);
  }

  lastEntry(key: string): Promise<number> {
    const filter = backlogAddress({ consumer: this.consumer, key }, '*');
    return this.retryUntilSuccess(() => this.context.order.backlogs.lastEntry(filter));
  }

  find(key: string, order: number): Promise<MessageJob | undefined> {
    return this.read(backlogAddress({ consumer: this.consumer, key }, order), 0);
  }

  remove({ head, entry }: MessageJob): Promise<void> {
    return this.retryUntilSuccess(() => this.context.order.backlogs.remove({ head, entry: entry! }));
  }

  private backlogHead(key: string, { message, order }: MessageJob): BacklogHead {
    const { consumer, partition, context } = this;
    const { stream, sequence, storedAt } = message;
    const addedAt = new Date(context.clock.now()).toISOString();
    return { ...headOf({ stream, consumer, sequence, storedAt }), partition, key, order, addedAt };
  }

  private strayPartsRemover(head: BacklogHead): () => Promise<void> {
    const { backlogWriter } = this.context.order;
    return () => this.retryUntilSuccess(() => backlogWriter.removeStrayParts(backlogAddress(head, head.order), head));
  }

  private async writeBlockedKey(
    key: string,
    fields: Omit<BlockedKeyRecord, 'v' | 'scheme' | keyof KeyAddress>,
    givesUp: GivesUp,
  ): Promise<BlockedKey | undefined> {
    const { consumer, partition, scheme } = this;
    const record = { v: 1 as const, consumer, partition, key, scheme, ...fields };
    const { stream, blockedKeys } = this.context.order;
    const revision = await this.write(givesUp, () => stream.use(() => blockedKeys.put(blockedKeyName(record), record)));
    return revision === undefined ? undefined : this.toBlockedKey(record, revision);
  }

  /** Repeats the write until it succeeds, or until the caller gives up after a refusal. Every refusal is reported. */
  private write<T>(givesUp: GivesUp, call: () => Promise<T>): Promise<T | undefined> {
    const { clock } = this.context;
    let wasRefused = false;
    let inDoubtUntil = -Infinity;
    return this.retryUntilSuccess(async () => {
      if (wasRefused && clock.now() >= inDoubtUntil && givesUp()) return undefined;
      try {
        return await call();
      } catch (error) {
        wasRefused = failedWith(error, 'refused');
        if (!wasRefused) inDoubtUntil = clock.now() + LATE_WRITE_TIME;
        throw error;
      }
    });
  }

  /** Keeps only what a queue needs, because a record can have an error of many kilobytes. */
  private toBlockedKey({ state, next, acceptsGap, gap }: BlockedKeyRecord, revision: number): BlockedKey {
    // A gap's timeout restarts at a handover, because the earlier owner's clock may differ from this one.
    const since = gap && Math.min(Math.max(gap.since, this.startedAt), this.context.clock.now());
    const isInherited = revision <= this.inheritedUpTo;
    return { revision, state, next, acceptsGap, gap: gap && { version: gap.version, since: since! }, isInherited };
  }

  private read(address: string, after: number): Promise<MessageJob | undefined> {
    return this.retryUntilSuccess(async () => {
      const letter = await this.nextLetter(address, after);
      const job = letter && (letter.head ? await this.toJob(letter) : this.toCorruptJob(letter));
      if (job?.corrupt) this.context.notifier.report(job.corrupt, { source: 'ordering', consumer: this.consumer });
      return job;
    });
  }

  /** A read from the middle is a scan, because a plain read there takes time for every entry of the key. */
  private async nextLetter(address: string, after: number): Promise<Letter<BacklogHead> | CorruptLetter | undefined> {
    const { backlogs } = this.context.order;
    if (after === 0) return backlogs.next(address, 0);
    for await (const letter of backlogs.allWithCorrupt(address, after)) return letter;
    return undefined;
  }

  private async toJob(letter: Letter<BacklogHead>): Promise<MessageJob> {
    const { head, entry } = letter;
    const { backlogs } = this.context.order;
    const { stream, sequence, storedAt, order } = head;
    const original = await backlogs.open(letter);
    if (original instanceof CorruptRecord) {
      const subject = backlogs.subject(backlogAddress(head, order));
      const empty = { stream, sequence, storedAt, subject, headers: headersFrom([]), data: new Uint8Array(0) };
      return { order, entry, head, size: 0, message: delivered(empty), corrupt: original };
    }
    const size = Math.max(letter.rest.length, original.data.length);
    return { order, entry, head, size, message: delivered({ ...original, stream, sequence, storedAt }) };
  }

  private toCorruptJob(letter: CorruptLetter): MessageJob {
    const corrupt = this.context.order.backlogs.corruption(letter);
    const message = delivered(letter.message);
    return { order: orderAt(letter.address), entry: letter.entry, size: message.size, message, corrupt };
  }

  private inBucket<T>(call: () => Promise<T>): Promise<T> {
    return this.retryUntilSuccess(() => this.context.order.stream.use(call));
  }
}

function delivered(message: StoredMessage): Message {
  return {
    ...message,
    deliveryCount: 1,
    deliverySequence: 0,
    time: Number(message.storedAt),
    size: message.data.length,
  };
}
