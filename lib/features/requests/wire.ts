// The wire format of Nest's NATS transport. A request is { pattern, data, id }, and each reply is { id, response, err,
// isDisposed }. Both are recognised by their values as well as their keys, so that other services' payloads can use the
// same keys.
import type { CoreMessage } from '../../broker/core.js';
import { decodeJson } from '../../core/delivery/json.js';
import { isObject } from '../../util/check.js';

/** The headers in which NATS services report an error. */
export const SERVICE_ERROR = 'Nats-Service-Error';
export const SERVICE_ERROR_CODE = 'Nats-Service-Error-Code';

/** The id's length is limited, because each reply repeats it. */
const MAX_ID_LENGTH = 256;
const ACK_KEYS = new Set(['stream', 'seq', 'domain', 'duplicate', 'error', 'val', 'batch', 'count']);

/** Nest's conversion from a pattern to a subject. */
export type ToSubject = (pattern: unknown) => string;

export interface Request {
  readonly payload: unknown;
  /** Set if the sender expects Nest's envelope around replies. */
  readonly id?: string | number | undefined;
}

export interface Reply {
  readonly response?: unknown;
  readonly err?: unknown;
  readonly isDisposed?: boolean;
}

export function writeRequest(pattern: unknown, data: unknown, id: string): Uint8Array {
  return Buffer.from(JSON.stringify({ pattern, data, id }));
}

/** @throws DecodeError */
export function readRequest({ subject, reply, data }: CoreMessage, toSubject: ToSubject): Request {
  const body = decodeJson(data);
  if (!isObject(body) || body.pattern === undefined) return { payload: body };
  const { pattern, id } = body;
  const hasId = typeof id === 'number' || (typeof id === 'string' && id.length <= MAX_ID_LENGTH);
  // Nest's `emit` sends no id, and waits for no reply.
  const isEnvelope =
    (hasId || (id === undefined && reply === '')) &&
    Object.keys(body).every((key) => key === 'pattern' || key === 'data' || key === 'id') &&
    (pattern === subject || (typeof pattern !== 'string' && toSubject(pattern) === subject));
  return isEnvelope ? { payload: body.data, id } : { payload: body };
}

/** Encodes a reply from a value that is already JSON. A reply without a value only says that the replies have ended. */
export function writeReply(
  id: string | number,
  key: 'response' | 'err',
  json: string | undefined,
  isLast: boolean,
): Uint8Array {
  const value = json === undefined ? '' : `"${key}":${json},`;
  return Buffer.from(`{${value}${isLast ? '"isDisposed":true,' : ''}"id":${JSON.stringify(id)}}`);
}

/** Reads a reply. A body that is not Nest's envelope for this request counts as the only response. */
export function readReply(body: unknown, id: string): Reply {
  return isObject(body) && body.id === id && !('pattern' in body) ? body : { response: body, isDisposed: true };
}

/** Returns the stream's name if the body is a publish ack. */
export function ackingStream(body: unknown): string | undefined {
  if (!isObject(body) || typeof body.stream !== 'string' || typeof body.seq !== 'number') return undefined;
  return Object.keys(body).every((key) => ACK_KEYS.has(key)) ? body.stream : undefined;
}
