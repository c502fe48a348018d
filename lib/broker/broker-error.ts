import { brand } from '../util/brand.js';

/**
 * Why a call to NATS failed.
 *
 * - `unavailable`: there was no answer, or no leader. The request may or may not have taken effect.
 * - `no-responders`: nothing listens on the subject.
 * - `denied`: the NATS user lacks a permission.
 * - `refused`: the server rejected the request, and `code` says why.
 * - `closed`: the application has shut down.
 */
export type BrokerFailure = 'unavailable' | 'no-responders' | 'denied' | 'refused' | 'closed';

/**
 * A call to NATS failed. `JetStreamAdmin` throws it, and it is the `cause` of other errors.
 *
 * @example
 * if (error instanceof BrokerError && error.failure === 'unavailable') return tryLater();
 */
export class BrokerError extends Error {
  /** The name of the class. */
  override name = 'BrokerError';
  /** Why the call failed. */
  readonly failure: BrokerFailure;
  /** The server's JetStream error code, such as 10059 for a missing stream, if it sent one. */
  readonly code: number | undefined;

  /** @internal */
  constructor(failure: BrokerFailure, message: string, code?: number) {
    super(message);
    this.failure = failure;
    this.code = code;
  }
}
brand(BrokerError, 'BrokerError');
