import { type Clock, sleep } from '../../util/clock.js';

/** How long a lease lasts, and how often its holder renews it, in milliseconds. */
export interface Lease {
  readonly lease: number;
  readonly beat: number;
}

/** The waits and time sources that no option sets. The test harness replaces them, together with the clock. */
export interface Timings {
  /** Returns the interval of a background check, given its usual one. With `Infinity` the check never runs. */
  pollInterval(usual: number): number;
  /** Pauses briefly in the middle of some work. The pause ends early if the signal aborts. */
  pause(millis: number, signal?: AbortSignal): Promise<void>;
  /** Returns the lease to use, given the usual one. */
  lease(usual: Lease): Lease;
  /** Returns the wall-clock time, by which the server decides that a message is due. */
  timeOfDay(): number;
  /** Returns the time to pass to a database, or `undefined` to let the database use its own clock. */
  databaseTime(): number | undefined;
  /** How long a worker trusts an epoch that it has read. An operator who raises the epoch waits this long. */
  readonly epochLifetime: number;
  /** The server is asked for an early retry only if the retry is not due for this long. It is the same in all releases. */
  readonly retryMargin: number;
  /** True if a missing origin of a mirror or source counts as a problem. */
  readonly requiresOrigins: boolean;
  /** If false, start-up waits for its steps even with `connect: 'background'`. */
  readonly mayStartInBackground: boolean;
}

export function realTimings(clock: Clock): Timings {
  return {
    pollInterval: (usual) => usual,
    pause: (millis, signal) => sleep(clock, millis, signal),
    lease: (usual) => usual,
    // The monotonic clock falls behind the wall clock, for example while the machine is suspended.
    timeOfDay: () => Date.now(),
    databaseTime: () => undefined,
    epochLifetime: 1000,
    retryMargin: 2000,
    requiresOrigins: true,
    mayStartInBackground: true,
  };
}
