import { Queue } from '../../util/queue.js';
import { failedWith, MAX_READ_BYTES, replyBytes } from '../broker.js';

interface Waiter {
  readonly stream: string;
  readonly bytes: number;
  readonly start: () => void;
  readonly fail: (error: Error) => void;
}

/**
 * Keeps the replies to one connection's reads under `MAX_READ_BYTES`, because the server drops a connection that has
 * too much queued. Reads start in order. A read that is larger than the budget runs alone.
 */
export class ReadBudget {
  private reserved = 0;
  /** As long as the callers' own windows together. */
  private readonly waiting = new Queue<Waiter>();

  /** Runs the read once there is room for a message of `largest` bytes. */
  async run<T>(stream: string, largest: number, read: () => Promise<T>): Promise<T> {
    const bytes = replyBytes(largest);
    if (this.waiting.size === 0 && this.hasRoom(bytes)) this.reserved += bytes;
    else await new Promise<void>((start, fail) => this.waiting.push({ stream, bytes, start, fail }));
    try {
      return await read();
    } catch (error) {
      // Otherwise each waiting read would wait for its own timeout, a few at a time.
      if (failedWith(error, 'unavailable')) this.failWaiting(stream, error);
      throw error;
    } finally {
      this.reserved -= bytes;
      this.startWaiting();
    }
  }

  private hasRoom(bytes: number): boolean {
    return this.reserved === 0 || this.reserved + bytes <= MAX_READ_BYTES;
  }

  private startWaiting(): void {
    for (let next = this.waiting.peek(); next && this.hasRoom(next.bytes); next = this.waiting.peek()) {
      this.waiting.shift();
      this.reserved += next.bytes;
      next.start();
    }
  }

  private failWaiting(stream: string, error: Error): void {
    for (const waiter of this.waiting.takeAll()) {
      if (waiter.stream === stream) waiter.fail(error);
      else this.waiting.push(waiter);
    }
  }
}
