import { systemClock, Ticker } from '../../util/clock.js';
import type { FeedListener } from '../broker.js';
import type { Delivered } from './message.js';

/** Two intervals must pass before a new leader first looks for overdue messages, which takes it 500 ms or more. */
const INTERVAL = 150;

/**
 * Calls back once for each message that is still held 150 to 300 ms after its delivery. Most messages are settled
 * sooner, and cost nothing here.
 */
export class LingeringMessages {
  private isClosed = false;
  private readonly ticker = new Ticker(
    systemClock,
    () => INTERVAL,
    () => this.tick(),
  );

  constructor(
    private readonly listener: Pick<FeedListener, 'unsettled'>,
    private readonly found: (message: Delivered) => void,
  ) {}

  arrived(): void {
    if (!this.isClosed) this.ticker.start();
  }

  close(): void {
    this.isClosed = true;
    this.ticker.stop();
  }

  private tick(): boolean {
    let hasNewer = false;
    for (const message of this.listener.unsettled() as Delivered[]) {
      if (++message.ticksHeld === 2) this.found(message);
      hasNewer ||= message.ticksHeld === 1;
    }
    return hasNewer;
  }
}
