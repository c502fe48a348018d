import { setMaxListeners } from 'node:events';

/** The signals for the two phases of a graceful shutdown. */
export class Shutdown {
  beganAt = Infinity;
  private readonly begun = new AbortController();
  private readonly overdue = new AbortController();

  constructor() {
    setMaxListeners(0, this.begun.signal, this.overdue.signal);
  }

  /** Aborts when the shutdown begins. No new work should start after that. */
  get draining(): AbortSignal {
    return this.begun.signal;
  }

  /** Aborts when the shutdown timeout passes. Running work should then stop, and failing calls are not retried. */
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
