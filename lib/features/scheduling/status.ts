/** The messages that wait for their time: named timers, and those with only `delay` or `at`. */
export interface TimerStatus {
  /** How many wait in all of the streams, whichever service published them. */
  waiting: number;
  /** One entry for each of the service's streams that allows schedules. */
  streams: { stream: string; waiting: number }[];
}
