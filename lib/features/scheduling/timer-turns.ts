/** A place in the line of one key. */
export interface Turn {
  /** Resolves when the earlier turns have ended. It is `undefined` if there are none. */
  readonly earlier: Promise<unknown> | undefined;
  end(): void;
}

/** Keeps the changes of each timer in the order of the calls. It holds one entry for each timer with a running call. */
export class TimerTurns {
  private readonly last = new Map<string, Promise<unknown>>();

  take(key: string): Turn {
    const earlier = this.last.get(key);
    let finish!: () => void;
    const finished = new Promise<void>((resolve) => (finish = resolve));
    this.last.set(key, finished);
    const end = (): void => {
      if (this.last.get(key) === finished) this.last.delete(key);
      finish();
    };
    // A call that gives up must not let later ones overtake those before it.
    return { earlier, end: () => void (earlier ? earlier.then(end) : end()) };
  }
}
