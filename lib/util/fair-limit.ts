/**
 * A limit that several handlers share. One handler may use all of it, and each of the others can then still use an
 * equal part. So no handler can stop another, and the total stays below twice the limit.
 */
export class FairLimit {
  private used = 0;
  private shares = 0;
  /** Each callback that waits for room, with the test of whether there is room. */
  private readonly waiting = new Map<() => void, () => boolean>();

  constructor(private readonly limit: number) {}

  /** Adds a handler. */
  join(): Share {
    let own = 0;
    let hasLeft = false;
    const fill = (): number => Math.min(this.used, own * this.shares) / this.limit;
    this.shares++;
    return {
      used: () => own,
      fill,
      add: (amount) => {
        own += amount;
        this.used += amount;
        if (amount < 0) this.wake();
      },
      whenBelow: (level, callback) => void this.waiting.set(callback, () => fill() < level),
      cancel: (callback) => void this.waiting.delete(callback),
      leave: () => {
        if (!hasLeft) this.shares--;
        hasLeft = true;
        this.wake();
      },
    };
  }

  private wake(): void {
    for (const [callback, hasRoom] of this.waiting) {
      if (!hasRoom()) continue;
      this.waiting.delete(callback);
      callback();
    }
  }
}

/** One handler's use of a `FairLimit`. */
export interface Share {
  used(): number;
  /** Returns how full the limit is for this handler: 0 is empty, and 1 is full. */
  fill(): number;
  /** A negative amount gives room back. */
  add(amount: number): void;
  /** Calls back once, when room is given back and `fill` is below that level. */
  whenBelow(level: number, callback: () => void): void;
  cancel(callback: () => void): void;
  /** Removes the handler. It must still give back what it uses. */
  leave(): void;
}
