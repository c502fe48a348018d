import { BrokerError, type Message } from '../../broker/broker.js';
import { type Layout, partitionFilter } from './layout.js';
import { inspectCopy } from './copy/inspect.js';
import { SourcedMessage } from './copy/sourced-message.js';
import type { Letter } from '../dead-letters/letter-format.js';
import { backlogFilter, type BacklogHead } from './keys/order-store.js';
import { orderStream } from '../../core/topology/names.js';
import { storedAtOf } from '../../core/topology/stream-time.js';
import { retryPaced, TRY_AGAIN } from '../../util/retry.js';
import type { OrderingContext } from './context.js';

/** How often a copy that has room and makes no progress is checked. The pauses add up to about half a minute. */
const COPY_CHECKS = 34;
/** The range of order numbers for one stream. It is more than the messages that any stream will have. */
const ORDERS_PER_STREAM = 2 ** 40;

/** Everything that differs between reading a partition stream and reading the user's stream directly. */
export interface Reading {
  /**
   * True if messages can vanish from the stream, or be delivered again, while a partition holds them. The barrier then
   * cannot count the missing messages, so a gap in the deliveries restarts the partition.
   */
  readonly restartsAtGap: boolean;
  /** Returns the message as its handler sees it. */
  original(message: Message): Message;
  /**
   * Returns the sequence of the partition's last message, counting everything that is in the user's stream now. It may
   * return `Infinity` after `giveUp`.
   */
  lastSequence(partition: number, giveUp: AbortSignal): Promise<number>;
  /**
   * Returns the number to add to a sequence to get its order in a key's backlog. It keeps the messages of a recreated
   * stream apart from those of the old one.
   */
  orderOffset(): Promise<number>;
  /** Returns true if an operator has reset the consumer since the last call. */
  wasReset(): Promise<boolean>;
}

export class CopyReading implements Reading {
  readonly restartsAtGap = false;

  constructor(
    private readonly context: OrderingContext,
    private readonly layout: Layout,
  ) {}

  original(message: Message): Message {
    return new SourcedMessage(message, this.layout.origin);
  }

  async lastSequence(partition: number, giveUp: AbortSignal): Promise<number> {
    const { broker, clock, settings } = this.context;
    const name = orderStream(settings.service, this.layout.consumer);
    let due: number | undefined;
    let copiedUpTo = 0;
    let stalledChecks = 0;
    const checkCopy = async (): Promise<typeof TRY_AGAIN | undefined> => {
      const copy = await broker.stream(name);
      const found = copy && (await inspectCopy(this.context, copy));
      due ??= found?.origin.lastSequence ?? 0;
      if (!found?.waiting || found.waiting.sequence > due) return undefined;
      stalledChecks = found.isHeldBack || found.position > copiedUpTo ? 0 : stalledChecks + 1;
      copiedUpTo = found.position;
      return stalledChecks <= COPY_CHECKS ? TRY_AGAIN : undefined;
    };
    await retryPaced(clock, checkCopy, giveUp);
    if (giveUp.aborted) return Infinity;
    return (await broker.readHead(name, { last_by_subj: partitionFilter(partition) }))?.sequence ?? 0;
  }

  /** A copy needs no offset, because a new partition stream starts above all backlogs. */
  orderOffset(): Promise<number> {
    return Promise.resolve(0);
  }

  wasReset(): Promise<boolean> {
    return Promise.resolve(false);
  }
}

export class DirectReading implements Reading {
  readonly restartsAtGap = true;
  private lastReset = 0;

  constructor(
    private readonly context: OrderingContext,
    private readonly layout: Layout,
    private readonly isVersioned: boolean,
  ) {}

  original(message: Message): Message {
    return message;
  }

  async lastSequence(): Promise<number> {
    const { origin, filter } = this.layout;
    return (await this.context.broker.readHead(origin, { last_by_subj: filter }))?.sequence ?? 0;
  }

  /**
   * An offset is needed because a recreated stream reuses its sequences, and a backlog treats a message with a used
   * order as a duplicate.
   */
  async orderOffset(): Promise<number> {
    const { broker } = this.context;
    const newest = this.isVersioned ? undefined : await this.newestInBacklog();
    const stream = newest && (await broker.stream(this.layout.origin));
    if (!stream) return 0;
    // The offset must stay the same only for messages that the stream still has, because no others can be redelivered.
    const isOfThisStream =
      storedAtOf(newest.head) >= Math.min(Date.parse(stream.created), stream.firstStoredAt ?? Infinity);
    return newest.head.order - newest.head.sequence + (isOfThisStream ? 0 : ORDERS_PER_STREAM);
  }

  async wasReset(): Promise<boolean> {
    const { control } = this.context;
    const known = this.lastReset;
    this.lastReset = await control.stream.use(() => control.lastReset(this.layout.consumer));
    return this.lastReset !== known;
  }

  private async newestInBacklog(): Promise<Letter<BacklogHead> | undefined> {
    const { broker, order } = this.context;
    const { backlogs } = order;
    const filter = backlogFilter(this.layout.consumer);
    const query = { last_by_subj: backlogs.subject(filter) };
    const last = await backlogs.stream.use(() => broker.readHead(backlogs.stream.name, query));
    const entry = last && (await backlogs.next(filter, last.sequence - 1));
    if (last && !entry) throw new BrokerError('unavailable', 'a backlog entry was removed while it was read');
    return entry?.head && entry;
  }
}
