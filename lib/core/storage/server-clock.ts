import { ApiCode, type Broker, BrokerError } from '../../broker/broker.js';
import type { Clock } from '../../util/clock.js';

/** How long one reading of the server's clock is used. */
const READING_LIFETIME = 10_000;

/** The clock of a stream's leader. All workers share it, even if their own clocks differ. */
export class ServerClock {
  private reading = { serverAhead: 0, takenAt: -Infinity };

  constructor(
    private readonly broker: Broker,
    private readonly clock: Clock,
    private readonly stream: string,
  ) {}

  /**
   * Returns the server's time. The result is never ahead of the server, because a reading is already old when it
   * arrives.
   */
  async now(): Promise<number> {
    if (this.clock.now() - this.reading.takenAt > READING_LIFETIME) {
      const stream = await this.broker.stream(this.stream);
      if (!stream) throw new BrokerError('refused', 'stream not found', ApiCode.streamNotFound);
      this.reading = { serverAhead: stream.now - this.clock.now(), takenAt: this.clock.now() };
    }
    return this.clock.now() + this.reading.serverAhead;
  }
}
