import type { Feed, Message } from '../../broker/broker.js';

const CAPACITY = 16_384;

/**
 * The messages that this process finished last, so that one whose ack went missing does not run again.
 * Every message is added and few are looked up, so it is a ring and not a map.
 */
export class RecentlyFinished {
  private sequences: number[] = [];
  /** They tell a message from its namesake in a stream that was made again. */
  private times: number[] = [];
  private added = 0;
  /** The acks of so many of the first that were added may have been lost, whatever the server said. */
  private doubted = 0;
  private highest = 0;
  private serverForgot = false;

  add({ sequence, time }: Message): void {
    const index = this.added++ % CAPACITY;
    this.sequences[index] = sequence;
    this.times[index] = time;
    if (sequence > this.highest) this.highest = sequence;
  }

  clear(): void {
    [this.sequences, this.times, this.added, this.doubted, this.highest] = [[], [], 0, 0, 0];
  }

  doubtAcks(): void {
    this.doubted = this.added;
  }

  /** After an interruption. A server that is behind this process has lost state, and will deliver again as if new. */
  serverHasDelivered(sequence: number): void {
    this.serverForgot = sequence < this.highest;
    this.doubtAcks();
  }

  /** Whether the message is here by accident, and not because someone moved the consumer back to replay it. */
  isRepeat(message: Message, feed: Pick<Feed, 'isUnconfirmed'>): boolean {
    const { sequence, time, deliveryCount } = message;
    const isReplay = deliveryCount === 1 && !this.serverForgot;
    if (deliveryCount === 1 && sequence >= this.highest) this.serverForgot = false;
    if (sequence > this.highest) return false;
    if (isReplay) this.clear();
    let index = this.sequences.indexOf(sequence);
    while (index >= 0 && this.times[index] !== time) index = this.sequences.indexOf(sequence, index + 1);
    if (index < 0) return false;
    // After a confirmed ack only a reset brings it back, even if its first delivery since then went to another worker.
    const addedSince = (this.added - 1 - index) % CAPACITY;
    return addedSince >= this.added - this.doubted || feed.isUnconfirmed(message);
  }
}
