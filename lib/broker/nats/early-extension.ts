import { systemClock, Ticker } from '../../util/clock.js';
import type { Message } from '../broker.js';

/** Two of these pass before a new leader first looks for overdue messages, which takes it 500 ms or more. */
const INTERVAL = 150;

/**
 * Extends a replicated consumer's messages once, soon after they arrive, unless they are settled by then.
 * Until a message is extended, a new leader counts its ack wait from when it was published, not delivered, so it would
 * deliver again at once all that is running from a backlog.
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
    [this.older, this.newer] = [this.newer, new Map<number, Message>()];
    return this.older.size > 0;
  }
}
