import { type MsgHdrs, MsgHdrsImpl } from '@nats-io/transport-node';

/** The NATS client's headers: `get(name)`, `values(name)`, `has(name)`, `keys()`, and iteration. */
export type MessageHeaders = MsgHdrs;

export type HeaderEntries = Iterable<readonly [name: string, values: string[]]>;

export const MESSAGE_ID = 'Nats-Msg-Id';
export const VERSION = 'Njs-Version';
export const EXPECTED_SUBJECT_SEQUENCE = 'Nats-Expected-Last-Subject-Sequence';

/** Builds headers without validating their names or values. */
export function headersFrom(entries: HeaderEntries): MessageHeaders {
  const headers = new MsgHdrsImpl();
  for (const [name, values] of entries) headers.headers.set(name, values);
  return headers;
}

export function isClientHeaders(value: unknown): value is MessageHeaders {
  return value instanceof MsgHdrsImpl;
}

/** Parses a header block. Unlike the client's parser, it accepts an invalid name that another client has sent. */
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

/** Returns how many bytes of `max_payload` the headers use. */
export function headerBytes(headers: MessageHeaders): number {
  let bytes = 'NATS/1.0\r\n\r\n'.length;
  for (const [name, values] of headers) {
    for (const value of values) bytes += Buffer.byteLength(name) + Buffer.byteLength(value) + ': \r\n'.length;
  }
  return bytes;
}

/** Returns headers that make a publish fail unless the subject's newest message has this sequence (0 for none). */
export function expectSubjectSequence(sequence: number): MessageHeaders {
  return headersFrom([[EXPECTED_SUBJECT_SEQUENCE, [String(sequence)]]]);
}

const received = new WeakSet<object>();

/** Records that these headers came with a message, so that a publish can recognise them when they are passed on. */
export function markReceived(headers: MessageHeaders): MessageHeaders {
  received.add(headers);
  return headers;
}

export function wasReceived(headers: object): boolean {
  return received.has(headers);
}
