import type { MsgImpl } from '@nats-io/transport-node';
import type { Content, Message, StoredMessage } from '../broker.js';
import { type MessageHeaders, parseHeaders } from '../headers.js';

const text = new TextDecoder();

const SOURCE_HEADER = Buffer.from('\r\nNats-Stream-Source: ');
const SPACE = 0x20;
const DOT = 0x2e;
const ZERO = 0x30;
const NINE = 0x39;
/** The client collects a longer message in a buffer that can be twice its size. */
const SOCKET_READ = 64 * 1024;
/** Scratch space for one constructor call. */
const tokenStarts = new Uint16Array(16);

/** A message with what its feed needs to settle it. */
export interface Delivered extends Message {
  readonly ackSubject: Uint8Array;
  /** The feed's generation at delivery, which rises when the consumer may have been recreated. See `Feed.disown`. */
  readonly generation: number;
  /** How many times `LingeringMessages` has found the message unsettled. */
  ticksHeld: number;
  /** Copies the message out of the socket's buffer. Until then, the smallest message keeps up to 64 KB in memory. */
  detach(): void;
}

/**
 * A delivered message. It reads the client's frame as bytes and creates strings only on demand, because decoding and
 * splitting the ack subject would cost as much as parsing the payload. It uses the client's internals, which is why the
 * client's version is pinned.
 */
export class NatsMessage implements Delivered {
  ackSubject: Uint8Array;
  readonly subject: string;
  readonly deliveryCount: number;
  readonly sequence: number;
  readonly deliverySequence: number;
  readonly time: number;
  readonly size: number;
  readonly headerSize: number;
  ticksHeld = 0;
  /** The header block, followed by the payload. */
  private content: Uint8Array;
  private readonly timeStart: number;
  private parsedHeaders: MessageHeaders | undefined = undefined;

  constructor(
    msg: MsgImpl,
    readonly stream: string,
    readonly generation: number,
  ) {
    this.size = msg.size();
    this.subject = msg.subject;
    this.content = this.size > SOCKET_READ ? unpooled(msg._rdata) : msg._rdata;
    this.headerSize = msg._msg.hdr;
    // $JS.ACK[.<domain>.<account>].<stream>.<consumer>.<deliveries>.<sequence>.<consumer sequence>.<time>.<pending>
    const subject = msg._msg.reply!;
    // The subject is a view of the socket's buffer, which a large message has just been copied out of.
    this.ackSubject = this.size > SOCKET_READ ? Buffer.from(subject) : subject;
    let tokens = 0;
    for (let at = 0; at < subject.length; at++) {
      if (subject[at] === DOT) tokenStarts[++tokens] = at + 1;
    }
    const first = tokens === 8 ? 4 : 6;
    this.deliveryCount = numberAt(subject, tokenStarts[first]!);
    this.sequence = numberAt(subject, tokenStarts[first + 1]!);
    this.deliverySequence = numberAt(subject, tokenStarts[first + 2]!);
    this.timeStart = tokenStarts[first + 3]!;
    this.time = numberAt(subject, this.timeStart);
  }

  get storedAt(): string {
    return text.decode(this.ackSubject.subarray(this.timeStart, this.ackSubject.indexOf(DOT, this.timeStart)));
  }

  get data(): Uint8Array {
    return this.headerSize > 0 ? this.content.subarray(this.headerSize) : this.content;
  }

  get headers(): MessageHeaders {
    return (this.parsedHeaders ??= parseHeaders(headerBlockIn(this.content, this.headerSize)));
  }

  get originSequence(): number | undefined {
    const block = Buffer.from(this.content.buffer, this.content.byteOffset, Math.max(0, this.headerSize));
    const at = block.lastIndexOf(SOURCE_HEADER);
    return at < 0 ? undefined : numberAt(block, block.indexOf(SPACE, at + SOURCE_HEADER.length) + 1);
  }

  detach(): void {
    this.ackSubject = unpooled(this.ackSubject);
    this.content = unpooled(this.content);
  }

  withContent(content: Content): Delivered {
    return withContent.call(this, content);
  }
}

function withContent(this: Delivered, content: Content): Delivered {
  const { stream, sequence, storedAt, time, subject, deliveryCount, deliverySequence, generation, ticksHeld } = this;
  const ackSubject = unpooled(this.ackSubject);
  const delivery = { deliveryCount, deliverySequence, generation, ticksHeld, ackSubject };
  return { stream, sequence, storedAt, time, subject, ...delivery, ...content, withContent, detach: () => {} };
}

/** Returns the bytes in a buffer of their own. `Buffer.from` would put a small copy in Node's shared pool. */
function unpooled(bytes: Uint8Array): Uint8Array {
  return bytes.buffer.byteLength === bytes.length ? bytes : Buffer.from(new Uint8Array(bytes).buffer);
}

/** Returns the raw header block, or an empty string if the message has no headers. */
export function headerBlockOf({ _rdata: bytes, _msg: frame }: MsgImpl): string {
  return headerBlockIn(bytes, frame.hdr);
}

function headerBlockIn(content: Uint8Array, size: number): string {
  return size > 0 ? text.decode(content.subarray(0, size)) : '';
}

/** Returns true for a status from the server, which unlike a message has no reply subject. */
export function isStatus(msg: MsgImpl): boolean {
  return !msg._msg.reply?.length;
}

/** Reads the digits that start at that position. */
export function numberAt(bytes: Uint8Array, start: number): number {
  let value = 0;
  for (let at = start; at < bytes.length && bytes[at]! >= ZERO && bytes[at]! <= NINE; at++) {
    value = value * 10 + (bytes[at]! - ZERO);
  }
  return value;
}

/** A message in the server's answer to a read. */
export interface ApiMessage {
  subject: string;
  seq: number;
  time: string;
  hdrs?: string;
  data?: string;
}

export function fromApiMessage(stream: string, message: ApiMessage): StoredMessage {
  const [, fraction = ''] = /\.(\d+)/.exec(message.time) ?? [];
  return {
    stream,
    sequence: message.seq,
    storedAt: `${Math.floor(Date.parse(message.time) / 1000)}${fraction.padEnd(9, '0')}`,
    subject: message.subject,
    headers: parseHeaders(Buffer.from(message.hdrs ?? '', 'base64').toString()),
    data: Buffer.from(message.data ?? '', 'base64'),
  };
}
