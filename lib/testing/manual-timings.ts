import type { Timings } from '../core/config/timings.js';
import type { Clock } from '../util/clock.js';

const FOREVER = 1e14;

/** Timings for a clock that only the test moves. */
export function manualTimings(clock: Clock): Timings {
  return {
    // Polling is off: advancing by an hour would run thousands of polls.
    pollInterval: () => Infinity,
    // A pause would last until the test next moved the clock.
    pause: () => Promise.resolve(),
    // Workers need no heartbeats, because none can crash.
    lease: () => ({ lease: FOREVER, beat: FOREVER / 2 }),
    timeOfDay: () => clock.now(),
    databaseTime: () => clock.now(),
    epochLifetime: 0,
    // No retry falls due unless the test moves the clock.
    retryMargin: 0,
    // The harness stands in for an origin that the application does not declare.
    requiresOrigins: false,
    // The broker is always up, so a failed step is a mistake. Its retry would wait for the test to move the clock.
    mayStartInBackground: false,
  };
}
