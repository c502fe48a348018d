import { performance } from 'node:perf_hooks';
import * as timers from 'node:timers';

// These are read from Node's modules at load time, so that a test runner's fake timers do not replace them.
export const { setImmediate, setTimeout } = timers;
export const realNow = performance.now.bind(performance);

/** Resolves in the next turn of the event loop, after every promise that needs no timer or I/O has settled. */
export function nextTurn(): Promise<void> {
  return new Promise((resolve) => setImmediate(resolve));
}

export function shortPause(): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, 1));
}
