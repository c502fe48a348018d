import { type Clock, pauseAfter, sleep } from './clock.js';
import { toError } from './error-text.js';

/** A step of `retryPaced` returns this to ask for another try. */
export const TRY_AGAIN = Symbol('try again');

/** One try of the work. `tries` counts from 1. */
type Step<T> = (tries: number) => Promise<T | typeof TRY_AGAIN>;

/**
 * Runs the step until it returns something other than `TRY_AGAIN`, with exponential backoff between tries. An error
 * that the step throws ends the tries.
 *
 * An abort of `giveUp` cuts the current pause short and allows one last try. The result is `undefined` if a try asks
 * for another after the abort.
 */
export function retryPaced<T>(clock: Clock, step: Step<T>): Promise<T>;
export function retryPaced<T>(clock: Clock, step: Step<T>, giveUp: AbortSignal | undefined): Promise<T | undefined>;
export async function retryPaced<T>(clock: Clock, step: Step<T>, giveUp?: AbortSignal): Promise<T | undefined> {
  for (let tries = 1; ; tries++) {
    const result = await step(tries);
    if (result !== TRY_AGAIN) return result;
    if (giveUp?.aborted) return undefined;
    await sleep(clock, pauseAfter(tries), giveUp);
  }
}

/** Repeats the call until it succeeds, and reports each failure. Returns `undefined` if it fails after the abort. */
export function retryUntilSuccess<T>(
  clock: Clock,
  giveUp: AbortSignal,
  onError: (error: Error) => void,
  call: () => Promise<T>,
): Promise<{ value: T } | undefined> {
  const step: Step<{ value: T }> = async () => {
    try {
      return { value: await call() };
    } catch (error) {
      onError(toError(error));
      return TRY_AGAIN;
    }
  };
  return retryPaced(clock, step, giveUp);
}
