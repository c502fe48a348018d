import { type Clock, sleep } from '../../util/clock.js';

/** How long a lease lasts, and how often its holder renews it, in milliseconds. */
export interface Lease {
  readonly lease: number;
  readonly beat: number;
}

/** The waits and the time sources that the transport chooses itself. The test harness replaces them with the clock. */
export interface Timings {
  /** Returns the interval of a background check, given its usual one. With `Infinity` the check never runs. */
  pollInterval(usual: number): number;
  /** A short pause in the middle of some work. It ends early if the signal aborts. */
  pause(millis: number, signal?: AbortSignal): Promise<void>;
  /** Returns the lease to use, given the usual one. */
  lease(usual: Lease): Lease;
  /** The wall-clock time, by which the server decides that a message is due. */
  timeOfDay(): number;
  /** The time to give a database, or `undefined` to let it use its own clock. */
  databaseTime(): number | undefined;
  /** How long a worker trusts an epoch that it has read. An operator who raises the epoch waits this long. */
  readonly epochLifetime: number;
  /** False if a stream that another one copies need never appear, so that its absence is not a problem. */
  readonly requiresOrigins: boolean;
}

export function realTimings(clock: Clock): Timings {
  return {
    pollInterval: (usual) => usual,
    pause: (millis, signal) => sleep(clock, millis, signal),
    lease: (usual) => usual,
    // The steady clock falls behind the time of day, for example while the machine is suspended.
    timeOfDay: () => Date.now(),
    databaseTime: () => undefined,
    epochLifetime: 1000,
    requiresOrigins: true,
  };
}
