import type { JetStreamHandlerOptions } from '../options/handler-options.js';
import { declare } from './handler.decorator.js';

/** Options of `@JetStreamCron`. Those that it shares with `@JetStreamHandler` also come from the module's `defaults`. */
export interface JetStreamCronOptions extends Pick<
  JetStreamHandlerOptions,
  'connection' | 'ackWait' | 'timeout' | 'retry' | 'idempotency' | 'interceptors'
> {
  /** Identifies the schedule within the service, across deploys. Letters, digits, `-` and `_`. */
  name: string;
  /** The IANA time zone in which the expression is read, such as `'Europe/Oslo'`. Default `'UTC'`. */
  timeZone?: string;
  /**
   * What happens to ticks that fell due while no instance ran, the handler was paused, or the last tick was unfinished.
   *
   * - `'latest'` (default): the latest of them runs once.
   * - `'skip'`: a tick that is over 10 seconds late is skipped.
   * - `'all'`: they run one after another, oldest first. Only the newest 1,000 are kept.
   */
  missed?: 'latest' | 'skip' | 'all';
  /** Runs the handler in a database transaction that commits once for each tick. It needs `JetStreamSqlModule`. */
  transactional?: boolean;
}

/**
 * Runs a controller's method on a schedule, on one instance for each tick. Its payload is a `CronTick`. Return to finish
 * the tick, and throw to retry it. The next tick waits until this one has succeeded or become a dead letter.
 *
 * @param expression Five fields, six with the seconds first, or a nickname such as `@daily`.
 *
 * @example
 * @JetStreamCron('0 3 * * *', { name: 'nightly-report', timeZone: 'Europe/Oslo' })
 * async report(@Payload() tick: CronTick) {}
 */
export function JetStreamCron(expression: string, options: JetStreamCronOptions): MethodDecorator {
  // The real subject contains the service's name, which is not known yet.
  return declare(() => ({ subject: `cron:${String(options?.name)}`, options: options ?? {}, cron: { expression } }));
}
