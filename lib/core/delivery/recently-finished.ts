import type { Feed, Message } from '../../broker/broker.js';

const CAPACITY = 16_384;

/**
 * The messages that this process finished last, so that a message whose ack was lost does not run again.
 * It is a ring buffer rather than a map, because every message is added and few are looked up.
 *
 * docs/architecture.md has the state table.
 */
export class RecentlyFinished {
  private sequences: number[] = [];
  /** The storage times tell a message from one with the same sequence in a recreated stream. */
  private times: number[] = [];
  private addedCount = 0;
  /** The first so many messages are doubted: their acks may be lost, even if the server confirmed them. */
  private doubtedCount = 0;
  private highestSequence = 0;
  /** True if the server has lost state, and so redelivers finished messages as if they were new. */
  private serverIsBehind = false;

  add({ sequence, time }: Message): void {
    const index = this.addedCount++ % CAPACITY;
    this.sequences[index] = sequence;
    this.times[index] = time;
    if (sequence > this.highestSequence) this.highestSequence = sequence;
  }

  clear(): void {
    this.sequences = [];
    this.times = [];
    this.addedCount = 0;
    this.doubtedCount = 0;
    this.highestSequence = 0;
  }

  /** Makes every message in the record doubted. */
  doubtAcks(): void {
    this.doubtedCount = this.addedCount;
  }

  /** Takes the highest sequence that the server has delivered, as read after an interruption. */
  serverHasDelivered(sequence: number): void {
    this.serverIsBehind = sequence < this.highestSequence;
    this.doubtAcks();
  }

  /** Returns true if a finished message came back by accident, rather than through a reset of the consumer. */
  isRepeat(message: Message, feed: Pick<Feed, 'isUnconfirmed'>): boolean {
    const isFirstDelivery = message.deliveryCount === 1;
    const isReplay = isFirstDelivery && !this.serverIsBehind;
    if (isFirstDelivery && message.sequence >= this.highestSequence) this.serverIsBehind = false;
    if (message.sequence > this.highestSequence) return false;
    if (isReplay) {
      this.clear();
      return false;
    }
    const index = this.indexOf(message);
    // A confirmed message comes back only through a reset, even if another worker got its first delivery after that.
    return index >= 0 && (this.isDoubted(index) || feed.isUnconfirmed(message));
  }

  private indexOf({ sequence, time }: Message): number {
    let index = this.sequences.indexOf(sequence);
    while (index >= 0 && this.times[index] !== time) index = this.sequences.indexOf(sequence, index + 1);
    return index;
  }

  private isDoubted(index: number): boolean {
    const addedLater = (this.addedCount - 1 - index) % CAPACITY;
    return addedLater >= this.addedCount - this.doubtedCount;
  }
}
