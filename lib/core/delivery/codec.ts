import type { MessageHeaders } from '../../broker/headers.js';
import { messageOf, toError } from '../../util/error-text.js';
import { show } from '../../util/text.js';
import { DecodeError } from './json.js';

/** The parts of a message that a codec can read besides its body. */
export interface CodecMessage {
  /** The subject that the message is published on. */
  readonly subject: string;
  /** The message's headers. `encode` may change them, and sees `Nats-Msg-Id` only if the publish has an `id`. */
  readonly headers: MessageHeaders;
}

/**
 * Converts payloads to bytes and back. Its methods are synchronous.
 *
 * @example
 * const messagePack: Codec = { encode: (payload) => encode(payload), decode: (data) => decode(data) };
 */
export interface Codec<Payload = unknown> {
  /** Converts a payload to bytes. If it throws, the publish fails with a `PublishError`. */
  encode(payload: Payload, message: CodecMessage): Uint8Array;
  /**
   * Converts bytes to a payload, and must not change `data`. If it throws, the message becomes an `undecodable` dead
   * letter.
   */
  decode(data: Uint8Array, message: CodecMessage): Payload;
  /**
   * Returns the message's id, for a format that contains one. The id becomes `ctx.id`, and the `Nats-Msg-Id` of a
   * publish.
   */
  identify?(data: Uint8Array, message: CodecMessage): string | undefined;
}

type Received = CodecMessage & { readonly data: Uint8Array };

/** @internal */
export function decodeWith(codec: Codec, { data, subject, headers }: Received): unknown {
  try {
    return codec.decode(data, { subject, headers });
  } catch (error) {
    throw toDecodeError(error);
  }
}

/** @internal Returns the error instead of throwing it, because even an undecodable message needs an id. */
export function identifyWith(codec: Codec, { data, subject, headers }: Received): string | undefined | DecodeError {
  try {
    const id: unknown = codec.identify?.(data, { subject, headers });
    if (id === undefined || (typeof id === 'string' && id !== '')) return id;
    return new DecodeError(
      `The codec's identify() must return a non-empty string or undefined, but returned ${show(id)}`,
    );
  } catch (error) {
    return toDecodeError(error);
  }
}

function toDecodeError(cause: unknown): DecodeError {
  const error = toError(cause);
  if (error instanceof DecodeError) return error;
  return new DecodeError(`The payload cannot be decoded: ${messageOf(cause)}`, { cause });
}
