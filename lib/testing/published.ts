import type { StoredMessage } from '../broker/broker.js';
import type { MessageHeaders } from '../broker/headers.js';
import type { Codec } from '../core/delivery/codec.js';
import { messageId } from '../core/delivery/held-message.js';

/** A message that the application or the test published. */
export interface PublishedMessage<Data = unknown> {
  /** Its subject. */
  subject: string;
  /** Its decoded payload, or its bytes if the codec cannot read them. */
  data: Data;
  /** Its headers. */
  headers: MessageHeaders;
  /** The id that it was published under. */
  id: string;
  /** The stream that took it. */
  stream: string;
  /** Its sequence in that stream. */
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
