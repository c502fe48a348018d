import { type Clock, pauseAfter, sleep } from './clock.js';
import { toError } from './error-text.js';

/** Calls until it succeeds, reporting each failure. Gives nothing if the signal has aborted after a failure. */
export async function retryUntilSuccess<T>(
  clock: Clock,
  giveUp: AbortSignal,
  onError: (error: Error) => void,
  call: () => Promise<T>,
): Promise<{ value: T } | undefined> {
  for (let failures = 1; ; failures++) {
    try {
      return { value: await call() };
    } catch (error) {
      onError(toError(error));
      if (giveUp.aborted) return undefined;
      await sleep(clock, pauseAfter(failures), giveUp);
    }
  }
}
