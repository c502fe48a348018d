import { finishesWithin, systemClock } from '../../util/clock.js';
import { formatDuration } from '../../util/duration.js';

/** The timeout is well within the ten seconds that Prometheus allows for a scrape. */
const TIMEOUT = 2000;

/** A remote value that is read on demand. One read runs at a time, and no caller waits longer than the timeout. */
export class Reading<T> {
  private current: Promise<T | undefined> | undefined;

  constructor(
    private readonly read: () => Promise<T | undefined>,
    private readonly onError: (error: unknown) => void,
  ) {}

  /**
   * Returns `undefined` if the read fails or times out. While a timed-out read is still running, it returns at once.
   */
  take(): Promise<T | undefined> {
    return (this.current ??= this.start());
  }

  private async start(): Promise<T | undefined> {
    const value = this.read()
      .catch((error: unknown) => {
        this.onError(error);
        return undefined;
      })
      .finally(() => (this.current = undefined));
    // The system clock is used because the collector waits in real time, even under the test harness.
    if (await finishesWithin(systemClock, TIMEOUT, value)) return value;
    this.onError(new Error(`no answer within ${formatDuration(TIMEOUT)}`));
    return undefined;
  }
}
