/** The schedule of a `@JetStreamCron` handler. */
export type CronStatus = object;
