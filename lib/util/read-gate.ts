import { FairLimit, type Share } from './fair-limit.js';
import { Queue } from './queue.js';

/** The most bytes that a process reads from stored records before their handlers have finished. */
const MAX_READ_BYTES = 16 * 1024 * 1024;
/** About the memory that a job takes besides its message, while it runs or waits for a concurrency slot. */
const JOB_OVERHEAD = 16 * 1024;

// This is module state, because the heap is shared by all connections and applications of a process.
const PROCESS_LIMIT = new FairLimit(MAX_READ_BYTES);

/**
 * Limits the bytes of messages that one handler has read by request, outside any pull, and not finished. Without it,
 * thousands of keys that are due at the same time would each read a message. Never wait here with a reservation.
 */
export class ReadGate {
  private readonly waiting = new Queue<{ owner: object; answer: (bytes: number) => void }>();
  private readonly share: Share;

  constructor(
    /** Returns the bytes to reserve for an entry until its size is known. */
    private readonly largest: () => number,
    limit = PROCESS_LIMIT,
  ) {
    this.share = limit.join();
  }

  /** The bytes that are reserved. */
  get used(): number {
    return this.share.used();
  }

  /** Reserves room for one entry if there is some now. Returns the reserved bytes, or 0. */
  tryReserve(): number {
    return this.waiting.size === 0 && this.share.fill() < 1 ? this.take() : 0;
  }

  /** Waits for room for one entry. Returns the reserved bytes, or 0 if the owner's waits were cancelled. */
  reserve(owner: object): Promise<number> {
    return new Promise((answer) => {
      this.waiting.push({ owner, answer });
      this.admit();
    });
  }

  /** Changes a reservation to fit the entry that was read. Returns the reserved bytes. */
  resize(reserved: number, size: number): number {
    this.share.add(size + JOB_OVERHEAD - reserved);
    return size + JOB_OVERHEAD;
  }

  release(reserved: number): void {
    this.share.add(-reserved);
  }

  cancel(owner: object): void {
    for (const waiter of this.waiting.takeAll()) {
      if (waiter.owner === owner) waiter.answer(0);
      else this.waiting.push(waiter);
    }
  }

  close(): void {
    this.share.leave();
  }

  private take(): number {
    const bytes = this.largest();
    this.share.add(bytes);
    return bytes;
  }

  private readonly admit = (): void => {
    while (this.waiting.size > 0 && this.share.fill() < 1) this.waiting.shift()!.answer(this.take());
    if (this.waiting.size > 0) this.share.whenBelow(1, this.admit);
  };
}
