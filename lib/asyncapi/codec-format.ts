import { isDeepStrictEqual } from 'node:util';
import { headersFrom } from '../broker/headers.js';
import type { Codec } from '../core/delivery/codec.js';
import { isObject } from '../util/check.js';

/** How a codec puts a payload into a message. */
export type CodecFormat =
  'json' | 'text' | 'bytes' | 'nestEnvelope' | 'cloudEventsBinary' | 'cloudEventsStructured' | 'custom';

// Each built-in codec decodes this message to a different payload.
const SUBJECT = 'sample';
const DATA = 'sample';
const BODY = JSON.stringify({ pattern: SUBJECT, data: DATA });
const EVENT_HEADERS = { 'ce-specversion': ['1.0'], 'ce-id': ['1'], 'ce-source': ['/'], 'ce-type': ['sample'] };

/**
 * Recognises a codec by how it decodes a sample and encodes it again. Comparing it with `Codecs` would not do, because
 * the command line and an ESM application load different copies of the package, and a user may wrap a codec.
 */
export function formatOf(codec: Codec | undefined): CodecFormat {
  if (!codec) return 'json';
  try {
    const received = { subject: SUBJECT, headers: headersFrom(Object.entries(EVENT_HEADERS)) };
    const payload = codec.decode(Buffer.from(BODY), received);
    const headers = headersFrom([]);
    const written = Buffer.from(codec.encode(payload, { subject: SUBJECT, headers })).toString();
    if (headers.get('Content-Type') === 'application/cloudevents+json') return 'cloudEventsStructured';
    if (written !== BODY) return 'custom';
    return headers.get('ce-specversion') ? 'cloudEventsBinary' : formatThatDecodesTo(payload);
  } catch {
    // A codec for another format is right to refuse the sample.
    return 'custom';
  }
}

function formatThatDecodesTo(payload: unknown): CodecFormat {
  if (payload === BODY) return 'text';
  if (payload === DATA) return 'nestEnvelope';
  if (ArrayBuffer.isView(payload)) return 'bytes';
  return isObject(payload) && isDeepStrictEqual({ ...payload }, { pattern: SUBJECT, data: DATA }) ? 'json' : 'custom';
}
