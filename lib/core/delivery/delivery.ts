import type { MessageHeaders } from '../../broker/headers.js';
import { clamp } from '../../util/duration.js';

/** Where a message stands in the order of an `ordered` handler. */
export interface Placement {
  /** Its key. Several subject parameters are joined with `.`. */
  readonly key: string;
  /** The partition that the key is in. */
  readonly partition: number;
  /** Higher with each new owner of the partition, so that a store can refuse a former owner's write. */
  readonly fencingToken: number;
  /** Its version, with `ordered.versioned`. */
  readonly version: number | undefined;
}

/** One message on its way to one handler. */
export interface Delivery {
  /** The subject that it was published on. */
  readonly subject: string;
  /** The tokens of the subject that the handler named with `{name}`. */
  readonly params: Readonly<Record<string, string>>;
  /** Its headers; empty when it has none. */
  readonly headers: MessageHeaders;
  /** The bytes as they were published. */
  readonly data: Uint8Array;
  /** The decoded bytes. Reading it throws if they cannot be decoded. */
  readonly payload: unknown;
  /** What its codec identifies it by, or the id that it was published under, or else `<stream>:<sequence>:<storedAt>`. The same on every delivery. */
  readonly id: string;
  /** The stream that holds it. */
  readonly stream: string;
  /** The name of the handler's consumer. */
  readonly consumer: string;
  /** Its sequence in the stream. */
  readonly sequence: number;
  /** When the stream stored it, in nanoseconds since 1970, as decimal digits. */
  readonly storedAt: string;
  /** How often it has failed, plus one. */
  readonly attempt: number;
  /** The server's count, which hand-backs and crashes raise too. */
  readonly deliveryCount: number;
  /** Its place in the order of an `ordered` handler. */
  readonly ordering?: Placement | undefined;
  /** @internal What finished work is remembered under. An operator raises it to reprocess. */
  readonly epoch?: number | undefined;
  /** Aborts when the work should stop. The message is held until it does. */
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
 * - `invalid`: a pipe rejected its payload.
 * - `refused`: a guard refused it.
 * - `crashed`: it took its worker down `retry.maxCrashes` times.
 * - `max-deliveries`: a bound consumer's `max_deliver` ran out with no verdict from a worker.
 * - `gap`: the version before it never came.
 * - `parked`: it has not run, as its key is parked.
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
 * What should become of a message.
 *
 * - `ack`: it is done; `duplicate` says that the handler was skipped because the work was done before.
 * - `retry`: deliver it again in `delay` milliseconds. With an `error` that spends an attempt; without one it is a
 *   hand-back, which does not.
 * - `terminate`: make it a dead letter.
 */
export type Outcome =
  | { readonly kind: 'ack'; readonly duplicate?: boolean }
  | { readonly kind: 'retry'; readonly delay: number; readonly error?: Error }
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
  /** Call `next` to run the rest, or skip it and decide alone. */
  intercept(delivery: Delivery, next: () => Promise<Outcome>): Promise<Outcome>;
}

/** @internal */
export const ACK: Outcome = Object.freeze({ kind: 'ack' });
/** @internal */
export const DUPLICATE: Outcome = Object.freeze({ kind: 'ack', duplicate: true });
/** @internal */
export const HAND_BACK: Outcome = Object.freeze({ kind: 'retry', delay: 0 });

/** @internal A hand-back whose delay grows with each one before it, from a quarter of a second to ten seconds. */
export function later({ deliveryCount, attempt }: Delivery): Outcome {
  return { kind: 'retry', delay: clamp(250 * (deliveryCount - attempt + 1), 250, 10_000) };
}
