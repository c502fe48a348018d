import { setMaxListeners } from 'node:events';
import { setTimeout } from 'node:timers/promises';
import { now } from './history.mjs';

const interruption = new AbortController();
setMaxListeners(0, interruption.signal);

/** Makes every wait throw, so that the code that started a process stops it. */
export const interrupt = () => interruption.abort();
export const isInterrupted = () => interruption.signal.aborted;

export const sleep = (millis) => setTimeout(Math.max(0, millis), undefined, { signal: interruption.signal });

/** Polls until the condition returns a truthy value, and returns that value, or undefined after the timeout. */
export async function within(millis, condition) {
  for (const deadline = now() + millis; now() < deadline; await sleep(50)) {
    const value = await condition();
    if (value) return value;
  }
}

/** Retries a step until it returns a truthy value, and throws after the timeout. */
export async function eventually(what, step, millis = 60_000) {
  let cause;
  const value = await within(millis, async () => {
    try {
      return await step();
    } catch (error) {
      cause = error;
    }
  });
  if (!value) throw new Error(`Timed out waiting for ${what}${cause ? `: ${cause.message}` : ''}`, { cause });
  return value;
}

/** Like `Promise.all`, but it rejects only after all have settled, so that none starts a process after the clean-up. */
export async function waitForAll(promises) {
  await Promise.allSettled(promises);
  return Promise.all(promises);
}
