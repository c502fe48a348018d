import type { StoredMessage } from '../broker/broker.js';
import type { MessageHeaders } from '../broker/headers.js';
import type { Codec } from '../core/delivery/codec.js';
import { messageId } from '../core/delivery/held-message.js';

/** A message that the application or the test published. */
export interface PublishedMessage<Data = unknown> {
  /** The message's subject. */
  subject: string;
  /** The decoded payload, or the raw bytes if the codec cannot decode them. */
  data: Data;
  /** The message's headers. */
  headers: MessageHeaders;
  /** The id that the message was published with. */
  id: string;
  /** The stream that stored the message. */
  stream: string;
  /** The message's sequence in that stream. */
  sequence: number;
}

/** @internal */
export function toPublished(message: StoredMessage, codec: Codec): PublishedMessage {
  const { subject, headers, stream, sequence } = message;
  return { subject, data: decodeOrKeep(message, codec), headers, id: messageId(message), stream, sequence };
}

function decodeOrKeep({ data, subject, headers }: StoredMessage, codec: Codec): unknown {
  try {
    return codec.decode(data, { subject, headers });
  } catch {
    return data;
  }
}
