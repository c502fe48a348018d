import type { StoredMessage } from '../broker/broker.js';
import type { MessageHeaders } from '../broker/headers.js';
import type { Codec } from '../core/delivery/codec.js';
import { messageId } from '../core/delivery/held-message.js';
import { timerOf } from '../features/scheduling/timing.js';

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
  /** The name of the timer that fired, if it was published with `timer`. */
  timer?: string;
  /** The stream that stored the message. */
  stream: string;
  /** The message's sequence in that stream. */
  sequence: number;
}

/** @internal */
export function toPublished(message: StoredMessage, codec: Codec): PublishedMessage {
  const { subject, headers, stream, sequence } = message;
  const timer = timerOf(headers);
  const data = decodeOrKeep(message, codec);
  return { subject, data, headers, id: messageId(message), stream, sequence, ...(timer && { timer }) };
}

function decodeOrKeep({ data, subject, headers }: StoredMessage, codec: Codec): unknown {
  try {
    return codec.decode(data, { subject, headers });
  } catch {
    return data;
  }
}
