import type { MessageHeaders } from '../../broker/headers.js';
import { clamp } from '../../util/duration.js';

/** A message's position in the order of an `ordered` handler. */
export interface Placement {
  /** The message's key. Several subject parameters are joined with `.`. */
  readonly key: string;
  /** The partition that the key is in. */
  readonly partition: number;
  /** A number that grows with each new owner of the partition, so that a store can reject a write from an old owner. */
  readonly fencingToken: number;
  /** The message's version, if `ordered.versioned` is set. */
  readonly version: number | undefined;
}

/** One delivery of a message to one handler. */
export interface Delivery {
  /** The subject that the message was published on. */
  readonly subject: string;
  /** The tokens of the subject that the handler named with `{name}`. */
  readonly params: Readonly<Record<string, string>>;
  /** The message's headers. They are empty if it has none. */
  readonly headers: MessageHeaders;
  /** The bytes as they were published. */
  readonly data: Uint8Array;
  /** The decoded payload. Reading it throws if the bytes cannot be decoded. */
  readonly payload: unknown;
  /**
   * The message's id, which is the same on every delivery. It is the id from the codec, or else the id that the message
   * was published with, or else `<stream>:<sequence>:<storedAt>`.
   */
  readonly id: string;
  /** The stream that holds the message. */
  readonly stream: string;
  /** The name of the handler's consumer. */
  readonly consumer: string;
  /** The message's sequence in the stream. */
  readonly sequence: number;
  /** When the stream, or an ordered handler's copy of it, stored the message, in nanoseconds since 1970, as decimal digits. */
  readonly storedAt: string;
  /** The number of this attempt: the failures so far, plus one. */
  readonly attempt: number;
  /** The server's count of deliveries. Unlike `attempt`, it also counts hand-backs and crashes. */
  readonly deliveryCount: number;
  /** The message's key and partition, if the handler is `ordered`. */
  readonly ordering?: Placement | undefined;
  /** @internal The counter that is part of the records of finished work. An operator raises it to reprocess. */
  readonly epoch?: number | undefined;
  /** Aborts when the work should stop. The worker holds the message until the work has stopped. */
  readonly signal: AbortSignal;
  /** Aborts `signal`. */
  abort(reason: Error): void;
  /** Restarts the server's ack wait for this message. */
  extend(): void;
}

/**
 * Why a message became a dead letter.
 *
 * - `exhausted`: its last attempt failed.
 * - `non-retryable`: a `NonRetryableError` was thrown.
 * - `undecodable`: its bytes could not be decoded.
 * - `invalid`: its contract or a pipe rejected its payload.
 * - `refused`: a guard rejected it.
 * - `crashed`: it crashed its worker `retry.maxCrashes` times.
 * - `max-deliveries`: a bound consumer's `max_deliver` was reached before a worker decided an outcome.
 * - `gap`: the previous version never arrived.
 * - `parked`: it has not run, because its key is parked.
 */
export type DeadLetterReason =
  | 'exhausted'
  | 'non-retryable'
  | 'undecodable'
  | 'invalid'
  | 'refused'
  | 'crashed'
  | 'max-deliveries'
  | 'gap'
  | 'parked';

/** @internal */
export const DEAD_LETTER_REASONS: readonly DeadLetterReason[] = [
  'exhausted',
  'non-retryable',
  'undecodable',
  'invalid',
  'refused',
  'crashed',
  'max-deliveries',
  'gap',
  'parked',
];

/**
 * The decision about a delivery.
 *
 * - `ack`: the message is done. `duplicate` is true if the handler was skipped because the work was already done.
 * - `retry`: redeliver the message after `delay` milliseconds. A retry with an `error` uses an attempt, unless
 *   `spendAttempt` is false. A retry without an error is a hand-back, and uses none.
 * - `terminate`: move the message to the dead-letter queue.
 */
export type Outcome =
  | { readonly kind: 'ack'; readonly duplicate?: boolean }
  | { readonly kind: 'retry'; readonly delay: number; readonly error?: Error; readonly spendAttempt?: boolean }
  | { readonly kind: 'terminate'; readonly reason: DeadLetterReason; readonly error: Error };

/**
 * A step around a handler and all of Nest's guards, pipes, interceptors and filters. It decides an outcome, and the
 * transport settles the message accordingly.
 *
 * @example
 * const timing: DeliveryInterceptor = {
 *   async intercept(delivery, next) {
 *     const start = performance.now();
 *     const outcome = await next();
 *     histogram.record(performance.now() - start, { outcome: outcome.kind });
 *     return outcome;
 *   },
 * };
 */
export interface DeliveryInterceptor {
  /** Returns the outcome. Call `next` to run the rest of the pipeline, or skip it and return your own outcome. */
  intercept(delivery: Delivery, next: () => Promise<Outcome>): Promise<Outcome>;
}

/** @internal */
export const ACK: Outcome = Object.freeze({ kind: 'ack' });
/** @internal */
export const DUPLICATE: Outcome = Object.freeze({ kind: 'ack', duplicate: true });
/** @internal */
export const HAND_BACK: Outcome = Object.freeze({ kind: 'retry', delay: 0 });

/** @internal Returns a hand-back whose delay grows with each earlier hand-back, from 250 ms to 10 s. */
export function later({ deliveryCount, attempt }: Delivery): Outcome {
  return { kind: 'retry', delay: clamp(250 * (deliveryCount - attempt + 1), 250, 10_000) };
}
