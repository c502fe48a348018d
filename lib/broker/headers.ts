import { type MsgHdrs, MsgHdrsImpl } from '@nats-io/transport-node';

/** The NATS client's headers: `get(name)`, `values(name)`, `has(name)`, `keys()`, and iteration. */
export type MessageHeaders = MsgHdrs;

export type HeaderEntries = Iterable<readonly [name: string, values: string[]]>;

export const MESSAGE_ID = 'Nats-Msg-Id';
export const VERSION = 'Njs-Version';
export const EXPECTED_SUBJECT_SEQUENCE = 'Nats-Expected-Last-Subject-Sequence';

/** Takes names and values as they are, unchecked. */
export function headersFrom(entries: HeaderEntries): MessageHeaders {
  const headers = new MsgHdrsImpl();
  for (const [name, values] of entries) headers.headers.set(name, values);
  return headers;
}

export function isClientHeaders(value: unknown): value is MessageHeaders {
  return value instanceof MsgHdrsImpl;
}

/** Reads a header block. Unlike the client's parser it never throws on a name that another client let through. */
export function parseHeaders(block: string): MessageHeaders {
  const entries = new Map<string, string[]>();
  for (const line of block.split('\r\n').slice(1)) {
    const colon = line.indexOf(':');
    if (colon < 0) continue;
    const name = line.slice(0, colon);
    const values = entries.get(name) ?? [];
    values.push(line.slice(colon + 1).trim());
    entries.set(name, values);
  }
  return headersFrom(entries);
}

/** The bytes that the headers take of `max_payload`. */
export function headerBytes(headers: MessageHeaders): number {
  let bytes = 'NATS/1.0\r\n\r\n'.length;
  for (const [name, values] of headers) {
    for (const value of values) bytes += Buffer.byteLength(name) + Buffer.byteLength(value) + ': \r\n'.length;
  }
  return bytes;
}

/** Makes a publish fail unless the subject's newest message has this sequence; 0 means that it has none. */
export function expectSubjectSequence(sequence: number): MessageHeaders {
  return headersFrom([[EXPECTED_SUBJECT_SEQUENCE, [String(sequence)]]]);
}

const received = new WeakSet<object>();

/** Notes that these headers came with a message, for when they are passed to a publish. */
export function markReceived(headers: MessageHeaders): MessageHeaders {
  received.add(headers);
  return headers;
}

export function wasReceived(headers: object): boolean {
  return received.has(headers);
}
