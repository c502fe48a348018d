import { headerBytes, type MessageHeaders } from './headers.js';

export interface StoredMessage {
  readonly stream: string;
  readonly sequence: number;
  /** When the server stored the message, in nanoseconds since 1970. It is text because a number would lose digits. */
  readonly storedAt: string;
  readonly subject: string;
  readonly headers: MessageHeaders;
  readonly data: Uint8Array;
}

/** A stored message without its payload. */
export interface MessageHead extends Omit<StoredMessage, 'data'> {
  /** The bytes of its payload and headers. */
  readonly size: number;
}

/** Returns the message without its payload. */
export function toHead({ stream, sequence, storedAt, subject, headers, data }: StoredMessage): MessageHead {
  return { stream, sequence, storedAt, subject, headers, size: data.length + headerBytes(headers) };
}

/** A message as one consumer delivered it. */
export interface Message extends StoredMessage {
  readonly deliveryCount: number;
  /** Counts all of the consumer's deliveries, to any worker. */
  readonly deliverySequence: number;
  /** `storedAt` as a number. It is cheaper, and exact enough to tell apart two messages with the same sequence. */
  readonly time: number;
  /** Set only for a staged message, which belongs to the epoch in which it was received. */
  readonly epoch?: number;
  /** Bytes on the wire. */
  readonly size: number;
  /** The sequence in the last `Nats-Stream-Source` header, if that can be read without parsing all headers. */
  readonly originSequence?: number | undefined;
  /** Returns the same delivery with other content. It can be settled and extended, and keeps none of the old content. */
  withContent?(content: Content): Message;
}

export type Content = Pick<Message, 'headers' | 'data' | 'size'>;
