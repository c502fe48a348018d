import type { Codec } from '../../core/delivery/codec.js';
import { decodeJson, decodeText, encodeJson } from '../../core/delivery/json.js';
import { isObject } from '../../util/check.js';
import type { CloudEventPayload, CloudEventsOptions } from './cloud-event.js';
import { cloudEventsCodec } from './cloud-events-codec.js';
import { withFormat } from './format.js';

const json: Codec = { encode: encodeJson, decode: decodeJson };

const bytes: Codec<Uint8Array> = {
  encode(payload: unknown) {
    if (payload === undefined || ArrayBuffer.isView(payload)) return encodeJson(payload);
    throw new TypeError(`Codecs.bytes takes a Uint8Array or a Buffer, but got a value of the type ${typeof payload}.`);
  },
  // The bytes are copied, so that a handler's changes affect neither its next attempt nor its dead letter.
  decode: (data) => Buffer.from(data),
};

const text: Codec<string> = {
  encode(payload: unknown = '') {
    if (typeof payload === 'string') return Buffer.from(payload);
    throw new TypeError(`Codecs.text takes a string, but got a value of the type ${typeof payload}.`);
  },
  decode: decodeText,
};

const ENVELOPE_KEYS = ['pattern', 'data', 'id'];

const nestEnvelope: Codec = {
  encode: (data, { subject }) => encodeJson({ pattern: subject, data }),
  decode(data, { subject }) {
    const body = decodeJson(data);
    return isEnvelope(body, subject) ? body.data : body;
  },
};

/**
 * Returns true for Nest's envelope. A plain payload may have the same keys, so the pattern must also equal the subject,
 * apart from a prefix that a stream added.
 */
function isEnvelope(body: unknown, subject: string): body is { data?: unknown } {
  if (!isObject(body) || (typeof body.pattern !== 'string' && typeof body.pattern !== 'number')) return false;
  return `.${subject}`.endsWith(`.${body.pattern}`) && Object.keys(body).every((key) => ENVELOPE_KEYS.includes(key));
}

/**
 * The built-in codecs, for the `codec` option of the module, of a handler and of a publish.
 *
 * @example
 * @JetStreamHandler('logs.>', { codec: Codecs.text })
 */
export const Codecs: {
  /** JSON, the default. Bytes are published unchanged, and `undefined` is an empty body. */
  readonly json: Codec;
  /** The body as raw bytes. */
  readonly bytes: Codec<Uint8Array>;
  /** The body as UTF-8 text. */
  readonly text: Codec<string>;
  /**
   * The `{ pattern, data }` envelope of Nest's own client. It also reads plain JSON, which helps during a migration.
   */
  readonly nestEnvelope: Codec;
  /** CloudEvents 1.0 in the NATS binding. The payload is the whole event, and `source` with `id` is the message's id. */
  cloudEvents(options?: CloudEventsOptions): Codec<CloudEventPayload>;
} = Object.freeze({
  json: withFormat('json', json),
  bytes: withFormat('bytes', bytes),
  text: withFormat('text', text),
  nestEnvelope: withFormat('nestEnvelope', nestEnvelope),
  cloudEvents: cloudEventsCodec,
});
