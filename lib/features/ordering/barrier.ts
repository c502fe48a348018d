import { type Clock, pauseAfter } from '../../util/clock.js';

export interface BarrierPorts<T> {
  readonly clock: Clock;
  /** Returns the server's count of unsettled messages, and the highest sequence that it has delivered. */
  read(): Promise<{ unsettled: number; deliveredUpTo: number }>;
  /** Returns how many unsettled messages up to that sequence this process holds. */
  countHeld(upTo: number): number;
  admit(item: T): void;
  /** Asks the server to redeliver the message. The server does so only if the message is still unsettled. */
  handBack(item: T): void;
  /** Called when the barrier has come down, or wants more messages. */
  changed(): void;
}

/**
 * Lets a partition's messages through in stream order. The server delivers in that order, except that messages which
 * went to an earlier owner or were lost on the way come back after newer ones. So at the start, and whenever a delivery
 * is missing, nothing passes until this process holds every message that the server counts as unsettled.
 *
 * docs/architecture.md has the state table.
 */
export class Barrier<T extends { readonly sequence: number }> {
  /** Every message up to this sequence has been admitted, or was settled earlier. */
  admittedUpTo = 0;
  private state: 'down' | 'reading' | 'waiting' = 'down';
  /** The messages that arrived while the barrier is up. */
  private buffered: T[] = [];
  /** The highest delivered sequence, by the latest reading. */
  private awaitedUpTo = 0;
  /** How many unsettled messages up to `awaitedUpTo` have not arrived. */
  private missing = 0;
  private lastDelivery: number | undefined;
  /** The unsettled messages that the previous owner left, by the first reading. */
  private inherited: { upTo: number; count: number } | undefined;
  private hasBeenLowered = false;
  /** True if the last message was a new one, which shows that the missing ones are not due for redelivery yet. */
  private isProbing = false;
  /** How many messages to ask for while probing: one after each reading. */
  private probesLeft = 0;
  /** Identifies the latest reading, so that the answer to an earlier one is ignored. */
  private readingId = 0;
  private cancelNextReading = (): void => {};

  constructor(private readonly ports: BarrierPorts<T>) {}

  get isUp(): boolean {
    return this.state !== 'down';
  }

  /** How many messages the barrier needs, even if the partition's prefetch is full. */
  get wanted(): number {
    if (this.isProbing) return this.probesLeft;
    return this.state === 'waiting' ? this.missing : 0;
  }

  /** The buffered messages, if they cannot pass until more arrive. During a reading, that is not known yet. */
  get waiting(): readonly T[] {
    return this.state === 'waiting' ? this.buffered : [];
  }

  /** Detects a lost delivery. Call it for every delivery, repeats included, before `offer`. */
  noteDelivery(deliverySequence: number): void {
    if (deliverySequence - 1 !== this.lastDelivery) this.raise();
    this.lastDelivery = deliverySequence;
  }

  offer(item: T): void {
    if (this.state === 'down') return this.admit(item);
    this.buffered.push(item);
    if (this.state === 'reading') return;
    this.probesLeft = 0;
    this.isProbing = item.sequence > this.awaitedUpTo;
    if (!this.isProbing && --this.missing === 0) this.tryToLower();
  }

  raise(): void {
    this.state = 'reading';
    this.read(1);
  }

  /** Stops reading, and returns the buffered messages. */
  close(): T[] {
    this.stopReading();
    return this.buffered.splice(0);
  }

  /** The reading is repeated, because an ack that is on its way makes the server's count too high for a moment. */
  private read(tries: number): void {
    this.stopReading();
    const { readingId } = this;
    this.ports.read().then(
      ({ unsettled, deliveredUpTo }) => {
        if (readingId !== this.readingId) return;
        this.missing = unsettled - this.ports.countHeld(deliveredUpTo);
        if (!this.hasBeenLowered) this.inherited ??= { upTo: deliveredUpTo, count: unsettled };
        this.state = 'waiting';
        this.awaitedUpTo = deliveredUpTo;
        this.probesLeft = 1;
        if (this.missing <= 0) return this.tryToLower();
        this.cancelNextReading = this.ports.clock.after(pauseAfter(tries), () => this.read(tries + 1));
        this.ports.changed();
      },
      // A reading fails only when this worker has given up the partition, and then the barrier stays up.
      () => {},
    );
  }

  private stopReading(): void {
    this.readingId++;
    this.cancelNextReading();
  }

  private tryToLower(): void {
    if (this.handBackIfInheritedAreMissing()) return this.raise();
    const items = this.buffered.sort((a, b) => a.sequence - b.sequence);
    this.admittedUpTo = Math.max(this.admittedUpTo, this.awaitedUpTo);
    this.state = 'down';
    this.buffered = [];
    this.hasBeenLowered = true;
    this.isProbing = false;
    this.probesLeft = 0;
    this.stopReading();
    for (const item of items) this.admit(item);
    this.ports.changed();
  }

  /**
   * A late ack from the previous owner removes a message from the server's count while this process still counts it,
   * which hides a missing message. If fewer messages arrived than were inherited, any of them may be the acked one.
   * So all of them are handed back, and only those that are redelivered count. Returns true in that case.
   */
  private handBackIfInheritedAreMissing(): boolean {
    if (!this.inherited) return false;
    const { upTo, count } = this.inherited;
    const arrived = this.buffered.filter(({ sequence }) => sequence <= upTo);
    this.inherited = undefined;
    if (arrived.length >= count) return false;
    this.buffered = this.buffered.filter(({ sequence }) => sequence > upTo);
    for (const item of arrived) this.ports.handBack(item);
    return true;
  }

  private admit(item: T): void {
    if (item.sequence > this.admittedUpTo) this.admittedUpTo = item.sequence;
    this.ports.admit(item);
  }
}
