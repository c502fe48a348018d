import type { Message, StoredMessage } from '../../broker/broker.js';
import { headersFrom } from '../../broker/headers.js';
import type { ByteAccount } from '../../core/budget/account.js';
import type { HeldMessage } from '../../core/delivery/held-message.js';
import { Queue } from '../../util/queue.js';

/** The limits of the reads that are in flight together. */
const MAX_READS = 64;
const MAX_READ_BYTES = 4 * 1024 * 1024;
const NO_CONTENT = { headers: headersFrom([]), data: new Uint8Array(0), size: 0 };

export interface ReloadPorts<T> {
  readonly bytes: ByteAccount;
  /** Reads the message, which has `size` bytes, from its stream. Returns `undefined` if it is gone. */
  read(message: Message, size: number): Promise<StoredMessage | undefined>;
  replace(held: HeldMessage, message: Message): void;
  admit(item: T): void;
  /** Called when the last message has been admitted. */
  emptied(): void;
  failed(error: unknown): void;
}

/**
 * Lets the barrier collect more messages than fit in the byte budget. Such a message is unloaded: it keeps its delivery
 * and gives up its content. Once the barrier is down, the contents are read from the stream again, in order and as the
 * budget allows.
 */
export class ReloadQueue<T extends { readonly held: HeldMessage }> {
  private readonly queue = new Queue<T>();
  /** The real size of each unloaded message. */
  private readonly sizes = new WeakMap<T, number>();
  /** The messages that are being read, or wait for the bytes to do so. */
  private reading: T[] = [];
  private withdrawLoan = (): void => {};

  constructor(private readonly ports: ReloadPorts<T>) {}

  /** The first message that has passed the barrier and is not admitted yet. */
  get first(): T | undefined {
    return this.reading[0] ?? this.queue.peek();
  }

  unload(item: T): void {
    const { message } = item.held;
    if (message.data === NO_CONTENT.data || !message.withContent) return;
    this.sizes.set(item, message.size);
    this.ports.replace(item.held, message.withContent(NO_CONTENT));
  }

  /** Admits the message once it is loaded, and after all that were added before it. */
  add(item: T): void {
    if (!this.first && !this.sizes.has(item)) return this.ports.admit(item);
    // A message that kept its content could take the bytes that an earlier one needs.
    this.unload(item);
    this.queue.push(item);
    if (this.reading.length === 0) this.borrow();
  }

  /** Unloads the messages that got their content back, because the server delivered them again. */
  unloadAll(): void {
    for (const item of [...this.reading, ...this.queue.toArray()]) this.unload(item);
  }

  /** Stops reading, and returns the messages that were not admitted. */
  close(): T[] {
    this.withdrawLoan();
    return [...this.reading.splice(0), ...this.queue.takeAll()];
  }

  private borrow(): void {
    this.reading = [this.queue.shift()!];
    const size = this.sizeOf(this.reading[0]!);
    const most = Math.max(size, Math.min(MAX_READ_BYTES, size * Math.min(MAX_READS, 1 + this.queue.size)));
    this.withdrawLoan = this.ports.bytes.borrow(size, most, (bytes) => {
      let total = size;
      while (
        this.reading.length < MAX_READS &&
        this.queue.size > 0 &&
        total + this.sizeOf(this.queue.peek()!) <= bytes
      ) {
        total += this.sizeOf(this.queue.peek()!);
        this.reading.push(this.queue.shift()!);
      }
      this.load(total).catch((error: unknown) => this.ports.failed(error));
    });
  }

  private async load(total: number): Promise<void> {
    const { bytes } = this.ports;
    bytes.requested += total;
    const contents = await Promise.all(this.reading.map((item) => this.read(item))).finally(() => {
      bytes.requested -= total;
      bytes.freed();
    });
    for (const { headers, data } of contents) {
      const item = this.reading.shift();
      // The queue may have been closed meanwhile.
      if (!item) return;
      this.ports.replace(item.held, item.held.message.withContent!({ headers, data, size: this.sizeOf(item) }));
      this.ports.admit(item);
    }
    if (this.queue.size > 0) this.borrow();
    else this.ports.emptied();
  }

  private async read(item: T): Promise<StoredMessage> {
    const { message } = item.held;
    const stored = await this.ports.read(message, this.sizeOf(item));
    if (stored?.storedAt === message.storedAt) return stored;
    throw new Error(`message ${message.sequence} left the stream ${message.stream} before it could run`);
  }

  private sizeOf(item: T): number {
    return this.sizes.get(item)!;
  }
}
