import { systemClock, Ticker } from '../../util/clock.js';
import type { Message } from '../broker.js';

/** Two intervals must pass before a new leader first looks for overdue messages, which takes it 500 ms or more. */
const INTERVAL = 150;

/**
 * Extends each message of a replicated consumer once, soon after it arrives, unless it is settled by then. Until a
 * message is extended, a new leader counts its ack wait from its publish instead of its delivery. So that leader would
 * immediately redeliver every running message that had waited long in the stream.
 */
export class EarlyExtension {
  private newer = new Map<number, Message>();
  private older = new Map<number, Message>();
  private readonly ticker = new Ticker(
    systemClock,
    () => INTERVAL,
    () => this.tick(),
  );

  constructor(private readonly extend: (message: Message) => void) {}

  add(message: Message): void {
    this.newer.set(message.sequence, message);
    this.ticker.start();
  }

  remove({ sequence }: Message): void {
    if (this.newer.size > 0) this.newer.delete(sequence);
    if (this.older.size > 0) this.older.delete(sequence);
  }

  close(): void {
    this.ticker.stop();
  }

  private tick(): boolean {
    for (const message of this.older.values()) this.extend(message);
    this.older = this.newer;
    this.newer = new Map();
    return this.older.size > 0;
  }
}
