import { setImmediate } from '../real-time.js';
import type { MemoryConsumer } from './memory-consumer.js';
import type { MemoryFeed } from './memory-feed.js';

/** Passes a server's messages and signals to its connections, always in a later turn of the event loop. */
export class MemoryDispatcher {
  /** How many more deliveries are allowed. The limit ends an endless cascade of messages. */
  deliveriesLeft = Infinity;
  /** Each consumer's feeds. The one that has waited longest is first, so that the instances of a service take turns. */
  private readonly feeds = new Map<MemoryConsumer, Set<MemoryFeed>>();
  private readonly listeners = new Set<{ subject: string; callback: () => void }>();
  private isDeliveryDue = false;
  private signalsDue = 0;

  constructor(private readonly beforeDelivery: () => void) {}

  /** True if deliveries or signals are scheduled. */
  get isAwake(): boolean {
    return this.isDeliveryDue || this.signalsDue > 0;
  }

  wake(): void {
    if (this.isDeliveryDue) return;
    this.isDeliveryDue = true;
    setImmediate(() => this.deliver());
  }

  add(feed: MemoryFeed): void {
    this.feeds.set(feed.consumer, (this.feeds.get(feed.consumer) ?? new Set<MemoryFeed>()).add(feed));
    this.wake();
  }

  remove(feed: MemoryFeed): void {
    const feeds = this.feeds.get(feed.consumer);
    feeds?.delete(feed);
    if (feeds?.size === 0) this.feeds.delete(feed.consumer);
  }

  isRead(consumer: MemoryConsumer): boolean {
    return this.feeds.has(consumer);
  }

  /**
   * Calls each listener in a turn of its own. Workers that were woken together would conflict over their lease table,
   * and the loser would wait for the clock.
   */
  signal(subject: string): void {
    for (const listener of this.listeners) {
      if (listener.subject !== subject) continue;
      this.signalsDue++;
      setImmediate(() => {
        this.signalsDue--;
        if (this.listeners.has(listener)) listener.callback();
      });
    }
  }

  listen(subject: string, callback: () => void): () => void {
    const listener = { subject, callback };
    this.listeners.add(listener);
    return () => void this.listeners.delete(listener);
  }

  private deliver(): void {
    this.isDeliveryDue = false;
    this.beforeDelivery();
    for (const feeds of this.feeds.values()) {
      for (const feed of [...feeds]) {
        const delivered = this.deliveriesLeft > 0 ? feed.deliver() : 0;
        this.deliveriesLeft -= delivered;
        if (delivered > 0 && feeds.delete(feed)) feeds.add(feed);
      }
    }
  }
}
