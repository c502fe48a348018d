import { NonRetryableError } from '../errors.js';
import { messageOf } from '../../util/error-text.js';

/** The payload cannot be decoded, so a retry cannot help. */
export class DecodeError extends NonRetryableError {
  override name = 'DecodeError';
}

// The decoder also drops a byte-order mark.
const utf8 = new TextDecoder('utf-8', { fatal: true });
const EMPTY = new Uint8Array(0);

export function decodeText(data: Uint8Array): string {
  try {
    return utf8.decode(data);
  } catch {
    const looksLikeUtf16 = data[0]! + data[1]! === 0xff + 0xfe;
    throw new DecodeError(`The payload is not valid UTF-8${looksLikeUtf16 ? '; it starts like UTF-16' : ''}.`);
  }
}

/** Returns `undefined` for an empty or blank body. */
export function decodeJson(data: Uint8Array): unknown {
  const text = decodeText(data);
  if (text === '') return undefined;
  try {
    return JSON.parse(text);
  } catch (error) {
    if (text.trim() === '') return undefined;
    throw new DecodeError(`The payload is not JSON: ${messageOf(error)}`);
  }
}

/** Treats bytes as already encoded, and encodes `undefined` as an empty body. */
export function encodeJson(value: unknown): Uint8Array {
  if (value === undefined) return EMPTY;
  // The bytes are copied, so that the caller can reuse its buffer while the publish is retried.
  if (ArrayBuffer.isView(value)) return Buffer.from(new Uint8Array(value.buffer, value.byteOffset, value.byteLength));
  const text = JSON.stringify(value) as string | undefined;
  if (text === undefined) throw new TypeError(`a ${typeof value} has no JSON form`);
  return Buffer.from(text);
}
