import { brand } from '../../util/brand.js';

/** Where a message was stored. */
export interface PublishResult {
  /** The message's `Nats-Msg-Id`. Each setting of a timer has a new one. */
  id: string;
  /** The stream that stored the message. */
  stream: string;
  /** The message's sequence in that stream. A delayed message gets a new sequence when it is due. */
  sequence: number;
  /** True if the stream already had a message with this id, and dropped this one as a duplicate. */
  duplicate: boolean;
}

/**
 * Why a publish failed. After `timeout` and `closed`, the message may still have been stored. After the others, it was
 * not.
 *
 * - `invalid`: a bad subject, header, option or payload, or a payload that its contract rejects.
 * - `too-large`: over the server's `max_payload` or the stream's `max_msg_size`.
 * - `no-stream`: no stream holds the subject.
 * - `refused`: the server rejected it, for example for a full stream or a missing permission, or it lacks what `delay`,
 *   `at`, `timer` or `ttl` needs. Or an interceptor did not send it.
 * - `overloaded`: too many messages or bytes are waiting to be published.
 * - `timeout`: no ack within `publishTimeout`.
 * - `closed`: the application has shut down.
 * - `skipped`: `publishMany` stopped at an earlier failure.
 */
export type PublishErrorCode =
  'invalid' | 'too-large' | 'no-stream' | 'refused' | 'overloaded' | 'timeout' | 'closed' | 'skipped';

/** A publish failed: the message was not stored, or the server did not confirm it. */
export class PublishError extends Error {
  /** The name of the class. */
  override name = 'PublishError';
  /** Why the publish failed. */
  readonly code: PublishErrorCode;
  /**
   * The message's id, if it already had one. It is safe to publish again with this id within the stream's duplicate
   * window.
   */
  id?: string;
  /** The result or the error of each message, in order. Set by `publishMany` if it had started to send. */
  results?: (PublishResult | PublishError)[];

  /** @internal */
  constructor(code: PublishErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}
brand(PublishError, 'PublishError');
