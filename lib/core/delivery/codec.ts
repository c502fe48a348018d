import type { MessageHeaders } from '../../broker/headers.js';
import { messageOf, toError } from '../../util/error-text.js';
import { show } from '../../util/text.js';
import { DecodeError } from './json.js';

/** What a codec sees of a message besides its body. */
export interface CodecMessage {
  /** The subject that it is published on. */
  readonly subject: string;
  /** Its headers, which `encode` may change. There they hold `Nats-Msg-Id` only if the publish was given an `id`. */
  readonly headers: MessageHeaders;
}

/**
 * Turns payloads into bytes and back. Its methods are synchronous.
 *
 * @example
 * const messagePack: Codec = { encode: (payload) => encode(payload), decode: (data) => decode(data) };
 */
export interface Codec<Payload = unknown> {
  /** What it throws fails the publish with a `PublishError`. */
  encode(payload: Payload, message: CodecMessage): Uint8Array;
  /** What it throws makes the message an `undecodable` dead letter. It must not change `data`. */
  decode(data: Uint8Array, message: CodecMessage): Payload;
  /** For a format that says which message this is. What it gives is `ctx.id`, and the `Nats-Msg-Id` of a publish. */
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

/** @internal Gives its failure instead of throwing it, as even a message that cannot be read needs an id. */
export function identifyWith(codec: Codec, { data, subject, headers }: Received): string | undefined | DecodeError {
  try {
    const id: unknown = codec.identify?.(data, { subject, headers });
    if (id === undefined || (typeof id === 'string' && id !== '')) return id;
    return new DecodeError(`The codec's identify() must give a non-empty string or undefined, but gave ${show(id)}`);
  } catch (error) {
    return toDecodeError(error);
  }
}

function toDecodeError(cause: unknown): DecodeError {
  const error = toError(cause);
  if (error instanceof DecodeError) return error;
  return new DecodeError(`The payload cannot be decoded: ${messageOf(cause)}`, { cause });
}
