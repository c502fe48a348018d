import type { Feed, FeedListener, Message } from '../../broker/broker.js';
import type { MemoryConsumer } from './memory-consumer.js';

/** What a feed needs from its broker. */
export interface FeedHost {
  wake(): void;
  /** Called when the feed has closed. */
  release(feed: MemoryFeed): void;
  /** Called before each ack. Returns true to simulate the loss of that ack. */
  losesAck(consumer: MemoryConsumer, message: Message): boolean;
}

/** A feed without a network, so every settlement is confirmed immediately. */
export class MemoryFeed implements Feed {
  readonly unconfirmed = 0;
  private pulling = true;
  private closed = false;

  constructor(
    readonly consumer: MemoryConsumer,
    private readonly listener: FeedListener,
    private readonly host: FeedHost,
  ) {}

  /** Delivers as many messages as the listener wants, and returns how many it delivered. */
  deliver(): number {
    const wanted = this.pulling ? this.listener.demand(0) : 0;
    let delivered = 0;
    while (this.pulling && delivered < wanted) {
      const message = this.consumer.next();
      if (!message) break;
      this.listener.receive(message);
      delivered++;
    }
    return delivered;
  }

  wake(): void {
    this.host.wake();
  }

  cancelPulls(): void {
    this.wake();
  }

  reconfigure(): void {}

  disown(): void {}

  extend(message: Message): void {
    if (!this.closed) this.consumer.extend(message.sequence);
  }

  finish(message: Message, how: 'ack' | 'terminate', done?: (confirmed: boolean) => void): void {
    const arrives = !this.closed && (how === 'terminate' || !this.host.losesAck(this.consumer, message));
    if (arrives) this.consumer.finish(message.sequence);
    done?.(arrives);
    this.wake();
  }

  retry(message: Message, delay: number): void {
    if (!this.closed) this.consumer.retry(message.sequence, delay);
    this.wake();
  }

  stopPulling(): Promise<void> {
    this.pulling = false;
    return Promise.resolve();
  }

  isUnconfirmed(): boolean {
    return false;
  }

  confirmed(): Promise<void> {
    return Promise.resolve();
  }

  close(): void {
    this.pulling = false;
    this.closed = true;
    this.host.release(this);
  }
}
