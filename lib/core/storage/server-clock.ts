import { ApiCode, type Broker, BrokerError } from '../../broker/broker.js';
import type { Clock } from '../../util/clock.js';

/** How long one reading of the server's clock is relied on. */
const READING_LIFETIME = 10_000;

/** The time on a stream's leader, which all workers share, whatever their own clocks say. */
export class ServerClock {
  private reading = { serverAhead: 0, takenAt: -Infinity };

  constructor(
    private readonly broker: Broker,
    private readonly clock: Clock,
    private readonly stream: string,
  ) {}

  /** Never ahead of the server's clock, as the reading is already old when it arrives. */
  async now(): Promise<number> {
    if (this.clock.now() - this.reading.takenAt > READING_LIFETIME) {
      const stream = await this.broker.stream(this.stream);
      if (!stream) throw new BrokerError('refused', 'stream not found', ApiCode.streamNotFound);
      this.reading = { serverAhead: stream.now - this.clock.now(), takenAt: this.clock.now() };
    }
    return this.clock.now() + this.reading.serverAhead;
  }
}
