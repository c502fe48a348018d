import type { Delivery, DeliveryInterceptor, Outcome } from './delivery.js';
import { Bag } from '../../util/bag.js';
import { type Clock, systemClock, Ticker } from '../../util/clock.js';

/** Options of {@link AckExtensionInterceptor}. */
export interface AckExtensionOptions {
  /** Returns the server's ack wait in milliseconds. It is a function because the ack wait can change. */
  ackWait: () => number;
  /** @internal */
  clock?: Clock;
}

/**
 * Extends the ack wait of each queued or running message, so that the server does not redeliver it. One timer serves
 * all messages, and fires every third of the ack wait. Every handler has this interceptor.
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

  /** Extends the delivery until `next` ends. A later extension would cancel the delay of a retry. */
  async intercept(delivery: Delivery, next: () => Promise<Outcome>): Promise<Outcome> {
    const ticket = this.begin(delivery);
    try {
      return await next();
    } finally {
      this.end(ticket);
    }
  }

  /** @internal Returns the ticket to pass to `end`. */
  begin(delivery: Delivery): number {
    this.ticker.start();
    return this.deliveries.add(delivery);
  }

  /** @internal */
  end(ticket: number): void {
    this.deliveries.remove(ticket);
  }

  /** Extends every delivery now. Returns true if there was at least one. */
  extendAll(): boolean {
    for (const delivery of this.deliveries.toArray()) delivery.extend();
    return this.deliveries.size > 0;
  }

  /** Stops the timer. */
  close(): void {
    this.ticker.stop();
  }
}
