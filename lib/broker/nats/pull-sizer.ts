const MAX_PULL_BYTES = 4 * 1024 * 1024;
/** Room for the subjects, which count against a pull's bytes but not against `max_payload`. */
const SUBJECT_BYTES = 8192;
/** The first guess at the size of a message that is known only to be large: the server's default `max_payload`. */
const LARGE_MESSAGE = 1024 * 1024 + SUBJECT_BYTES;

export interface PullLimits {
  readonly maxPayload: number;
  /** The consumer's own limit for one pull. */
  readonly maxPull: number;
  /** The bytes that the consumer may use without a loan. */
  readonly own: number;
}

/**
 * Chooses the bytes of each pull, which count against the connection's budget from the moment of the request.
 *
 * A consumer with nothing to deliver gets a small pull. If a message does not fit, the server says so and spends no
 * delivery. Pulls are then sized for the messages that have been arriving, until one of them expires.
 */
export class PullSizer {
  /** True if the last pull to end was filled, so that more messages are likely to be waiting. */
  private hasBacklog = false;
  /** The bytes that the next message is expected to fit in. */
  private nextMessage = 0;
  /** The bytes to allow for each message of a pull. */
  private perMessage = 0;
  /** The messages that arrived since a pull last ended. */
  private count = 0;
  private total = 0;
  private largest = 0;

  /** Returns the bytes to borrow for that many messages. `limit` is the consumer's own limit for one pull. */
  bytesFor(messages: number, smallPull: number, limit: number): { least: number; most: number } {
    const least = Math.min(this.hasBacklog ? Math.max(smallPull, this.nextMessage) : smallPull, limit);
    const expected = this.hasBacklog ? messages * this.perMessage : 0;
    return { least, most: Math.max(least, Math.min(expected, MAX_PULL_BYTES, limit)) };
  }

  /** Returns how many messages to ask for with those bytes. A pull that ends by its count costs the server less. */
  messagesIn(bytes: number): number {
    return this.hasBacklog ? Math.max(1, Math.floor(bytes / this.perMessage)) : Infinity;
  }

  received(size: number): void {
    this.count++;
    this.total += size;
    if (size > this.largest) this.largest = size;
  }

  filled(): void {
    this.measure();
    this.hasBacklog = true;
  }

  expired(): void {
    this.measure();
    this.hasBacklog = false;
  }

  /**
   * Records that the next message did not fit in the `unused` bytes of a pull. Returns false if no pull can be large
   * enough for it.
   */
  overflowed(bytes: number, unused: number, limits: PullLimits): boolean {
    this.filled();
    const allowed = limits.maxPayload + SUBJECT_BYTES;
    // A stream can have messages from before `max_payload` was lowered, or from a server with a higher limit.
    const ceiling = Math.min(unused < allowed ? allowed : Math.max(allowed, MAX_PULL_BYTES), limits.maxPull);
    if (unused >= ceiling) return false;
    if (unused < this.nextMessage) return true;
    // The consumer's own bytes are tried first, because a loan may have to wait for other handlers.
    const large = unused < limits.own ? limits.own : Math.max(unused * 4, LARGE_MESSAGE);
    const guess = unused < bytes / 2 ? unused * 2 : large;
    this.nextMessage = Math.min(guess, ceiling);
    return true;
  }

  private measure(): void {
    if (this.count === 0) return;
    this.perMessage = withMargin(this.total / this.count);
    this.nextMessage = withMargin(this.largest);
    this.count = 0;
    this.total = 0;
    this.largest = 0;
  }
}

/** Sizes vary a little, even those of equal payloads, because the ack subject has counters. */
function withMargin(size: number): number {
  return Math.ceil(size + Math.min(size / 8, SUBJECT_BYTES));
}
