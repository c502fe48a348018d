/** The service's waiting timers. */
export type TimerStatus = object;
