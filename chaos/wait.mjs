import { setMaxListeners } from 'node:events';
import { setTimeout } from 'node:timers/promises';
import { now } from './history.mjs';

const interruption = new AbortController();
setMaxListeners(0, interruption.signal);

/** Ends every wait with an error, so that each owner of a process gets to end it. */
export const interrupt = () => interruption.abort();
export const isInterrupted = () => interruption.signal.aborted;

export const sleep = (millis) => setTimeout(Math.max(0, millis), undefined, { signal: interruption.signal });

/** Polls until the condition gives something truthy, and gives that, or nothing if the time runs out. */
export async function within(millis, condition) {
  for (const deadline = now() + millis; now() < deadline; await sleep(50)) {
    const value = await condition();
    if (value) return value;
  }
}

/** The same for a step that has to succeed. It may throw until it does. */
export async function eventually(what, step, millis = 60_000) {
  let cause;
  const value = await within(millis, async () => {
    try {
      return await step();
    } catch (error) {
      cause = error;
    }
  });
  if (!value) throw new Error(`Gave up waiting for ${what}${cause ? `: ${cause.message}` : ''}`, { cause });
  return value;
}
