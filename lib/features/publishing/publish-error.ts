import { brand } from '../../util/brand.js';

/** Where a message was stored. */
export interface PublishResult {
  /** Its `Nats-Msg-Id`. */
  id: string;
  /** The stream that holds it. */
  stream: string;
  /** Its sequence in that stream. A delayed message gets another when it is due. */
  sequence: number;
  /** True if the stream held a message with this id already, and kept that one. */
  duplicate: boolean;
}

/**
 * Why a publish failed. Only after `timeout` and `closed` may the message have been stored all the same.
 *
 * - `invalid`: a bad subject, header, option or payload.
 * - `too-large`: over the server's `max_payload` or the stream's `max_msg_size`.
 * - `no-stream`: no stream holds the subject.
 * - `refused`: the server said no, as for a full stream or a missing permission, or it lacks what `delay` or `ttl` needs.
 * - `overloaded`: too much is waiting to be published.
 * - `timeout`: no ack within `publishTimeout`.
 * - `closed`: the application has shut down.
 * - `skipped`: `publishMany` stopped at an earlier failure.
 */
export type PublishErrorCode =
  'invalid' | 'too-large' | 'no-stream' | 'refused' | 'overloaded' | 'timeout' | 'closed' | 'skipped';

/** A message was not stored, or is not known to be. */
export class PublishError extends Error {
  /** The name of the class. */
  override name = 'PublishError';
  /** Why it failed. */
  readonly code: PublishErrorCode;
  /** The message's id, once it has one. Publishing again under it is safe within the stream's duplicate window. */
  id?: string;
  /** From `publishMany`, once it has begun to send: what became of each message, in their order. */
  results?: (PublishResult | PublishError)[];

  /** @internal */
  constructor(code: PublishErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}
brand(PublishError, 'PublishError');
