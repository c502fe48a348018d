import { setMaxListeners } from 'node:events';

/** The two moments of a shutdown that work in progress has to know of. */
export class Shutdown {
  beganAt = Infinity;
  private readonly begun = new AbortController();
  private readonly overdue = new AbortController();

  constructor() {
    setMaxListeners(0, this.begun.signal, this.overdue.signal);
  }

  /** Start nothing more. */
  get draining(): AbortSignal {
    return this.begun.signal;
  }

  /** The time is up: stop, and give up on whatever keeps failing. */
  get expired(): AbortSignal {
    return this.overdue.signal;
  }

  begin(now: number): void {
    this.beganAt = now;
    this.begun.abort();
  }

  expire(reason: Error): void {
    this.overdue.abort(reason);
  }
}
