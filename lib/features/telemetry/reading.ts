import { finishesWithin, systemClock } from '../../util/clock.js';
import { formatDuration } from '../../util/duration.js';

/** Well within the ten seconds that Prometheus gives a scrape. */
const TIMEOUT = 2000;

/** A remote value that is read on demand: one read at a time, and never waited for longer than the timeout. */
export class Reading<T> {
  private current: Promise<T | undefined> | undefined;

  constructor(
    private readonly read: () => Promise<T | undefined>,
    private readonly onError: (error: unknown) => void,
  ) {}

  /** Gives nothing if the read fails or is late, and does so at once while a late one is still out. */
  take(): Promise<T | undefined> {
    return (this.current ??= this.start());
  }

  private async start(): Promise<T | undefined> {
    const value = this.read()
      .catch((error: unknown) => void this.onError(error))
      .finally(() => (this.current = undefined));
    // The collector waits in real time, even where the transport's clock is the test harness's.
    if (await finishesWithin(systemClock, TIMEOUT, value)) return value;
    this.onError(new Error(`no answer within ${formatDuration(TIMEOUT)}`));
    return undefined;
  }
}
