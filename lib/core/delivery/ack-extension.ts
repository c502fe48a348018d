import type { Delivery, DeliveryInterceptor, Outcome } from './delivery.js';
import { Bag } from '../../util/bag.js';
import { type Clock, systemClock, Ticker } from '../../util/clock.js';

/** Options of {@link AckExtensionInterceptor}. */
export interface AckExtensionOptions {
  /** The server's ack wait in milliseconds. It is asked each time, as it can change. */
  ackWait: () => number;
  /** @internal */
  clock?: Clock;
}

/**
 * Keeps the server from redelivering a message for as long as the rest of the pipeline has it, waiting or running.
 * One timer serves all messages, at a third of the ack wait. Every handler has one.
 */
export class AckExtensionInterceptor implements DeliveryInterceptor {
  private readonly deliveries = new Bag<Delivery>();
  private readonly ticker: Ticker;

  constructor(options: AckExtensionOptions) {
    const { ackWait, clock = systemClock } = options;
    this.ticker = new Ticker(
      clock,
      () => ackWait() / 3,
      () => this.extendAll(),
    );
  }

  /** Extends the delivery until `next` ends, and never after: that would cancel a retry's delay. */
  async intercept(delivery: Delivery, next: () => Promise<Outcome>): Promise<Outcome> {
    const ticket = this.begin(delivery);
    try {
      return await next();
    } finally {
      this.end(ticket);
    }
  }

  /** @internal Gives the ticket for `end`. */
  begin(delivery: Delivery): number {
    this.ticker.start();
    return this.deliveries.add(delivery);
  }

  /** @internal */
  end(ticket: number): void {
    this.deliveries.remove(ticket);
  }

  /** Extends every delivery now, and says whether there was one. */
  extendAll(): boolean {
    for (const delivery of this.deliveries.toArray()) delivery.extend();
    return this.deliveries.size > 0;
  }

  /** Stops the timer. */
  close(): void {
    this.ticker.stop();
  }
}
