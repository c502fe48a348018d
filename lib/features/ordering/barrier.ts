import { type Clock, pauseAfter } from '../../util/clock.js';

export interface BarrierPorts<T> {
  readonly clock: Clock;
  /** The server's count of unsettled messages, and the highest sequence among all that it has delivered. */
  read(): Promise<{ unsettled: number; deliveredUpTo: number }>;
  /** How many unsettled messages up to that sequence this process holds. */
  countHeld(upTo: number): number;
  admit(item: T): void;
  /** Has the server deliver it again, if it still counts it. */
  handBack(item: T): void;
  /** The barrier has come down, or wants more messages. */
  changed(): void;
}

/**
 * Lets a partition's messages through in stream order. The server delivers them so, except for those that went to
 * an earlier owner or were lost on the way, which come back after newer ones. So at the start, and whenever a delivery
 * is missing, nothing passes until this process holds everything that the server counts as unsettled.
 */
export class Barrier<T extends { readonly sequence: number }> {
  /** Every message up to this sequence has been let through, or was settled before. */
  admittedUpTo = 0;
  private holding: T[] | undefined;
  private awaited: { upTo: number; missing: number } | undefined;
  private lastDelivery: number | undefined;
  /** What the former owner left, by the first reading. */
  private inherited: { upTo: number; count: number } | undefined;
  private hasBeenDown = false;
  /** The last message was a new one, so those that are missing are not due yet. */
  private isEarly = false;
  private probes = 0;
  private readings = 0;
  private cancelReading = (): void => {};

  constructor(private readonly ports: BarrierPorts<T>) {}

  get isUp(): boolean {
    return this.holding !== undefined;
  }

  /** How many messages it needs now, whatever the window. While they are not due, it tries one for each reading. */
  get wanted(): number {
    return this.isEarly ? this.probes : (this.awaited?.missing ?? 0);
  }

  /** To be told of every delivery, repeats included, before `offer`. */
  noteDelivery(deliverySequence: number): void {
    if (deliverySequence - 1 !== this.lastDelivery) this.raise();
    this.lastDelivery = deliverySequence;
  }

  offer(item: T): void {
    if (!this.holding) return this.admit(item);
    this.holding.push(item);
    if (!this.awaited) return;
    this.probes = 0;
    this.isEarly = item.sequence > this.awaited.upTo;
    if (!this.isEarly && --this.awaited.missing === 0) this.lower();
  }

  raise(): void {
    this.holding ??= [];
    this.awaited = undefined;
    this.read(1);
  }

  /** Gives what it was holding. */
  close(): T[] {
    this.stopReading();
    return this.holding?.splice(0) ?? [];
  }

  // Read again and again, as an ack that was under way makes the server's count too high for a moment.
  private read(tries: number): void {
    this.stopReading();
    const reading = this.readings;
    this.ports.read().then(
      ({ unsettled, deliveredUpTo: upTo }) => {
        if (reading !== this.readings) return;
        const missing = unsettled - this.ports.countHeld(upTo);
        if (!this.hasBeenDown) this.inherited ??= { upTo, count: unsettled };
        this.awaited = { upTo, missing };
        this.probes = 1;
        if (missing <= 0) return this.lower();
        this.cancelReading = this.ports.clock.after(pauseAfter(tries), () => this.read(tries + 1));
        this.ports.changed();
      },
      // Reading fails only when the partition has been given up, and then the barrier stays up.
      () => {},
    );
  }

  // A late ack of the former owner's takes a message off the server's count while it is still on ours, and so hides one
  // that is missing. If fewer came than were left to us, it is not known which: only what comes again can be counted.
  private hasAllInherited(): boolean {
    const { upTo, count } = this.inherited ?? { upTo: 0, count: 0 };
    const came = this.holding!.filter(({ sequence }) => sequence <= upTo);
    this.inherited = undefined;
    if (came.length >= count) return true;
    this.holding = this.holding!.filter(({ sequence }) => sequence > upTo);
    for (const item of came) this.ports.handBack(item);
    return false;
  }

  private stopReading(): void {
    this.readings++;
    this.cancelReading();
  }

  private lower(): void {
    if (!this.hasAllInherited()) return this.raise();
    const items = this.holding!.sort((a, b) => a.sequence - b.sequence);
    this.admittedUpTo = Math.max(this.admittedUpTo, this.awaited!.upTo);
    this.holding = this.awaited = undefined;
    [this.hasBeenDown, this.isEarly, this.probes] = [true, false, 0];
    this.stopReading();
    for (const item of items) this.admit(item);
    this.ports.changed();
  }

  private admit(item: T): void {
    if (item.sequence > this.admittedUpTo) this.admittedUpTo = item.sequence;
    this.ports.admit(item);
  }
}
