import * as check from '../../util/check.js';
import { type Duration, toMillis } from '../../util/duration.js';

/** How `@MessagePattern` methods are served. */
export interface RequestOptions {
  /** Instances with the same queue group share the requests. Default: the service. */
  queue?: string;
  /** The maximum number of requests that run at the same time in one process. Default 1,000. */
  concurrency?: number;
  /**
   * The maximum number of requests that wait in one process. Any more get an error reply immediately. Default 10,000.
   */
  maxWaiting?: number;
  /**
   * How long a request may take, including its time in the queue, and how long `send` waits for a reply. Default
   * `'30s'`.
   */
  timeout?: Duration;
}

/** The options of `JetStreamModule` for Nest's own decorators. */
export interface PatternOptions {
  /** Set `true` to make each `@EventPattern` method that names no transport a durable handler. */
  eventPatterns?: boolean;
  /** How `@MessagePattern` methods that name no transport are served. Set `false` to leave them to other transports. */
  requests?: RequestOptions | false;
}

/** @internal */
export interface PatternSettings {
  readonly eventPatterns: boolean;
  readonly requests: Readonly<Required<RequestOptions> & { timeout: number; isServed: boolean }>;
}

/** @internal Checks for the options that a method can also set for itself. */
export const methodFields = {
  queue: check.is(
    'a name of at most 200 characters without whitespace or wildcards',
    (value) => typeof value === 'string' && /^[^\s\p{Cc}*>]{1,200}$/u.test(value),
  ),
  timeout: check.duration(1),
};

const checkRequests = check.object({
  ...methodFields,
  concurrency: check.wholeNumber(1),
  maxWaiting: check.wholeNumber(0),
});

/** @internal */
export const patternFields: Record<keyof PatternOptions, check.Check> = {
  eventPatterns: check.boolean,
  requests: (value, path) => (value === false ? [] : checkRequests(value, path)),
};

/** @internal */
export function toPatternSettings(options: PatternOptions & { service: string }): PatternSettings {
  const { queue = options.service, concurrency = 1000, maxWaiting = 10_000, timeout = '30s' } = options.requests || {};
  return {
    eventPatterns: options.eventPatterns ?? false,
    requests: { isServed: options.requests !== false, queue, concurrency, maxWaiting, timeout: toMillis(timeout) },
  };
}
