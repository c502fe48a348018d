import { Queue } from '../../util/queue.js';

/** Limits the messages that are sent and not yet acked, by count and by bytes. The others wait in order. */
export class Slots {
  private count = 0;
  private bytes = 0;
  private readonly queue = new Queue<{ bytes: number; resolve: () => void }>();

  constructor(
    private readonly maxCount: number,
    private readonly maxBytes: number,
  ) {}

  /** Takes a slot. Returns `undefined` if one was free, or else a promise that resolves when the caller has one. */
  take(bytes: number): Promise<void> | undefined {
    if (this.queue.size === 0 && this.tryTake(bytes)) return undefined;
    return new Promise((resolve) => this.queue.push({ bytes, resolve }));
  }

  release(bytes: number): void {
    this.count--;
    this.bytes -= bytes;
    while (this.queue.size > 0 && this.tryTake(this.queue.peek()!.bytes)) this.queue.shift()!.resolve();
  }

  private tryTake(bytes: number): boolean {
    if (this.count > 0 && (this.count >= this.maxCount || this.bytes + bytes > this.maxBytes)) return false;
    this.count++;
    this.bytes += bytes;
    return true;
  }
}
