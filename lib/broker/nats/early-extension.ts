import { systemClock, Ticker } from '../../util/clock.js';
import type { FeedListener, Message } from '../broker.js';
import type { Delivered } from './message.js';

/** Two intervals must pass before a new leader first looks for overdue messages, which takes it 500 ms or more. */
const INTERVAL = 150;

/**
 * Extends each message of a replicated consumer once, soon after it arrives, unless it is settled by then. Until a
 * message is extended, a new leader counts its ack wait from its publish instead of its delivery. So that leader would
 * immediately redeliver every running message that had waited long in the stream.
 */
export class EarlyExtension {
  /** Call it when a message arrives. */
  readonly start = (): void => this.ticker.start();
  private readonly ticker = new Ticker(
    systemClock,
    () => INTERVAL,
    () => this.tick(),
  );

  constructor(
    private readonly listener: Pick<FeedListener, 'unsettled'>,
    private readonly extend: (message: Message) => void,
  ) {}

  close(): void {
    this.ticker.stop();
  }

  private tick(): boolean {
    let hasNewer = false;
    for (const message of this.listener.unsettled() as Delivered[]) {
      if (++message.ticksHeld === 2) this.extend(message);
      hasNewer ||= message.ticksHeld === 1;
    }
    return hasNewer;
  }
}
