import { brand } from '../util/brand.js';
import { type Duration, formatDuration, toMillis } from '../util/duration.js';
import { show } from '../util/text.js';

/**
 * Throw it from a handler, guard, pipe, interceptor or filter to move the message to the dead-letter queue with no more
 * retries.
 *
 * @example
 * if (order.total < 0) throw new NonRetryableError('The total is negative');
 */
export class NonRetryableError extends Error {
  /** The name of the class. */
  override name = 'NonRetryableError';
}
brand(NonRetryableError, 'NonRetryableError');

/** @internal A schema has rejected the payload, so a retry cannot help. */
export class InvalidPayload extends NonRetryableError {
  override name = 'InvalidPayload';
}

/**
 * Throw it to choose the delay before the next attempt. It uses an attempt, like any other error, unless `spendAttempt`
 * is false.
 *
 * @example
 * if (response.status === 429) throw new RetryAfter('2m', { spendAttempt: false });
 */
export class RetryAfter extends Error {
  /** The name of the class. */
  override name = 'RetryAfter';
  /** The delay in milliseconds. */
  readonly delay: number;
  /** If false, the retry uses no attempt, so the message is retried for as long as this is thrown. Default true. */
  readonly spendAttempt: boolean;

  constructor(delay: Duration, options?: { message?: string; cause?: unknown; spendAttempt?: boolean | undefined }) {
    const millis = toMillis(delay);
    const { spendAttempt = true } = options ?? {};
    if (typeof spendAttempt !== 'boolean') {
      throw new TypeError(`RetryAfter: \`spendAttempt\` must be true or false, but it is ${show(spendAttempt)}.`);
    }
    super(options?.message ?? `The handler asked to be retried after ${formatDuration(millis)}`, options);
    this.delay = millis;
    this.spendAttempt = spendAttempt;
  }
}
brand(RetryAfter, 'RetryAfter');

/** @internal */
export function isNonRetryable(error: unknown): error is NonRetryableError {
  return error instanceof NonRetryableError;
}

/** @internal */
export function isRetryAfter(error: unknown): error is RetryAfter {
  return error instanceof RetryAfter;
}

/**
 * The application cannot start with its configuration. The message says where the mistake is and how to fix it. If NATS
 * refused a step, the `cause` is usually a `BrokerError`.
 *
 * @example
 * if (error instanceof JetStreamConfigurationError) process.exit(78);
 */
export class JetStreamConfigurationError extends Error {
  /** The name of the class. */
  override name = 'JetStreamConfigurationError';
  /** The code is the same for every configuration mistake. */
  readonly code = 'invalid-configuration';
}
brand(JetStreamConfigurationError, 'JetStreamConfigurationError');

/** @internal Throws one error that names every problem, so that a user can fix them all at once. */
export function refuseIfAny(problems: readonly string[]): void {
  if (problems.length === 1) throw new JetStreamConfigurationError(problems[0]);
  if (problems.length > 1) {
    throw new JetStreamConfigurationError(
      `${problems.length} mistakes in the JetStream set-up:\n- ${problems.join('\n- ')}`,
    );
  }
}

/**
 * Why the admin refused a request.
 *
 * - `not-found`: there is no such consumer, stream or source.
 * - `needs-force`: the request could lose messages, and needs `force: true`.
 * - `unsupported`: this kind of handler, or this version of the server, cannot do it.
 * - `corrupt`: the dead letter cannot be read. It can be discarded.
 */
export type JetStreamAdminErrorCode = 'not-found' | 'needs-force' | 'unsupported' | 'corrupt';

/**
 * `JetStreamAdmin` refused a request.
 *
 * @example
 * if (error instanceof JetStreamAdminError && error.code === 'not-found') throw new NotFoundException(error.message);
 */
export class JetStreamAdminError extends Error {
  /** The name of the class. */
  override name = 'JetStreamAdminError';
  /** Why the request was refused. */
  readonly code: JetStreamAdminErrorCode;

  /** @internal */
  constructor(code: JetStreamAdminErrorCode, message: string) {
    super(message);
    this.code = code;
  }
}
brand(JetStreamAdminError, 'JetStreamAdminError');
