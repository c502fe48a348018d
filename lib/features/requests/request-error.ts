import { brand } from '../../util/brand.js';

/**
 * The error for a `send` that got no usable reply. An error reply from a Nest handler is not wrapped in this class: it
 * arrives as it was sent.
 *
 * @example
 * if (error instanceof RequestError && error.code === 'no-responders') return cached;
 */
export class RequestError extends Error {
  /** The name of the class. */
  override name = 'RequestError';

  /** @internal */
  constructor(
    /**
     * - `no-responders`: nothing is subscribed to the subject.
     * - `timeout`: no reply came in time. The handler may have run.
     * - `disconnected`: there was no connection, or it was lost or closed. The handler may have run.
     * - `denied`: the NATS user lacks a permission.
     * - `invalid`: the pattern, the payload or a header cannot be sent.
     * - `overloaded`: too many requests of this process are waiting.
     * - `bad-reply`: the reply is not JSON.
     * - `service-error`: the reply has the header `Nats-Service-Error`.
     */
    readonly code:
      | 'no-responders'
      | 'timeout'
      | 'disconnected'
      | 'denied'
      | 'invalid'
      | 'overloaded'
      | 'bad-reply'
      | 'service-error',
    subject: string,
    reason: string,
    cause?: unknown,
  ) {
    super(`The request to ${subject} failed: ${reason.replace(/\.$/, '')}.`, cause ? { cause } : undefined);
  }
}
brand(RequestError, 'RequestError');
