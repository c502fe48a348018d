import { randomUUID } from 'node:crypto';
import { MESSAGE_ID, type MessageHeaders } from '../../broker/headers.js';
import type { Codec } from '../../core/delivery/codec.js';
import { DecodeError, decodeJson, decodeText, encodeJson } from '../../core/delivery/json.js';
import { refuseIfAny } from '../../core/errors.js';
import * as check from '../../util/check.js';
import { messageOf } from '../../util/error-text.js';
import { show } from '../../util/text.js';
import {
  type Attributes,
  type CloudEventPayload,
  type CloudEventsOptions,
  eventProblem,
  fromHeaderValue,
  identityOf,
  toAttributes,
  toHeaderValue,
} from './cloud-event.js';
import { withFormat } from './format.js';

const STRUCTURED = /^application\/cloudevents/i;
const JSON_TYPE = /^[^;]*[/+]json\s*(;|$)/i;
const TEXT_TYPE = /^(text\/|[^;]*[/+]xml\s*(;|$))/i;
const OTHER_CHARSET = /charset=(?!"?(utf-?8|us-ascii))/i;

const checkOptions = check.object({
  mode: check.oneOf('binary', 'structured'),
  source: check.is("a URI reference such as '/billing'", (value) => typeof value === 'string' && value !== ''),
});

/** @internal */
export function cloudEventsCodec(options: CloudEventsOptions = {}): Codec<CloudEventPayload> {
  refuseIfAny(checkOptions(options, '').map((problem) => `Codecs.cloudEvents: ${problem}`));
  const write = options.mode === 'structured' ? writeStructured : writeBinary;
  return withFormat<CloudEventPayload>(write === writeBinary ? 'cloudEventsBinary' : 'cloudEventsStructured', {
    encode(event, { headers }) {
      const { attributes, data } = complete(event, options.source, headers.get(MESSAGE_ID));
      // Headers that were passed on from another event are removed, or they would become attributes of this one.
      for (const name of headers.keys()) if (/^(ce-|content-type$)/i.test(name)) headers.delete(name);
      return write(attributes, data, headers);
    },
    decode(data, { headers }) {
      const binary = readHeaders(headers);
      if (!binary) return withData(readBody(data));
      return data.length === 0 ? binary : { ...binary, data: readData(data, binary.datacontenttype) };
    },
    identify: (data, { headers }) => identityOf(readHeaders(headers) ?? readBody(data)),
  });
}

function complete(event: unknown, source: string | undefined, id: string): { attributes: Attributes; data: unknown } {
  if (!check.isObject(event)) throw new TypeError('a CloudEvent is an object such as { source, type, data }.');
  const { data: given, data_base64: base64, ...rest } = event;
  const data = typeof base64 === 'string' && !ArrayBuffer.isView(given) ? Buffer.from(base64, 'base64') : given;
  const attributes = { specversion: '1.0', id: id || randomUUID(), ...(source && { source }), ...toAttributes(rest) };
  const problem = eventProblem(attributes);
  if (problem) throw new TypeError(`the payload is not a CloudEvent, because ${problem}.`);
  if (id && id !== attributes.id) {
    throw new TypeError(
      `the event's \`id\` is ${show(attributes.id)}, and the publish's is ${show(id)}. Give only one.`,
    );
  }
  if (data === undefined) return { attributes, data };
  const isBytes = ArrayBuffer.isView(data);
  const typed = { datacontenttype: isBytes ? 'application/octet-stream' : 'application/json', ...attributes };
  if (!isBytes && typeof data !== 'string' && !JSON_TYPE.test(typed.datacontenttype)) {
    throw new TypeError(`the \`data\` of an event of the type ${typed.datacontenttype} must be a string or bytes.`);
  }
  return { attributes: typed, data };
}

function writeBinary(attributes: Attributes, data: unknown, headers: MessageHeaders): Uint8Array {
  for (const [name, value] of Object.entries(attributes)) headers.set(`ce-${name}`, toHeaderValue(String(value)));
  const type = String(attributes.datacontenttype ?? '');
  // Readers that follow the HTTP binding look for the content type in this header.
  if (type && !STRUCTURED.test(type)) headers.set('Content-Type', type);
  return typeof data === 'string' && !JSON_TYPE.test(type) ? Buffer.from(data) : encodeJson(data);
}

function writeStructured(attributes: Attributes, data: unknown, headers: MessageHeaders): Uint8Array {
  headers.set('Content-Type', 'application/cloudevents+json');
  if (!ArrayBuffer.isView(data)) return encodeJson({ ...attributes, data });
  const base64 = Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString('base64');
  return encodeJson({ ...attributes, data_base64: base64 });
}

/** Reads a binary-mode event. Returns `undefined` for structured mode, where older senders set no headers at all. */
function readHeaders(headers: MessageHeaders): CloudEventPayload | undefined {
  const entries = [...headers].map(([name, [value = '']]) => [name.toLowerCase(), value] as const);
  const contentType = entries.find(([name]) => name === 'content-type')?.[1] ?? '';
  if (STRUCTURED.test(contentType) || !entries.some(([name]) => name === 'ce-specversion')) return undefined;
  const attributes = entries
    .filter(([name]) => name.startsWith('ce-') && name !== 'ce-data')
    .map(([name, value]) => [name.slice('ce-'.length), fromHeaderValue(name, value)] as const);
  return checked({ ...(contentType && { datacontenttype: contentType }), ...Object.fromEntries(attributes) });
}

function readBody(data: Uint8Array): CloudEventPayload {
  let body: unknown;
  try {
    body = decodeJson(data);
  } catch (cause) {
    throw new DecodeError(`The message is not a CloudEvent in binary mode or in structured mode. ${messageOf(cause)}`);
  }
  if (check.isObject(body)) return checked(body);
  const what = Array.isArray(body) ? 'a batch, which the NATS binding does not support' : 'not a JSON object';
  throw new DecodeError(`The message is not a CloudEvent, because its body is ${what}.`);
}

function checked(attributes: Record<string, unknown>): CloudEventPayload {
  const problem = eventProblem(attributes);
  if (problem) throw new DecodeError(`The message is not a CloudEvent, because ${problem}.`);
  return attributes as CloudEventPayload;
}

function withData({ data_base64: base64, ...event }: CloudEventPayload): CloudEventPayload {
  if (base64 === undefined || base64 === null) return event;
  // Node would silently skip the characters that are not Base64.
  if (typeof base64 !== 'string' || !/^[\w+/\s-]*={0,2}$/.test(base64.trim())) {
    throw new DecodeError("The CloudEvent's `data_base64` is not Base64.");
  }
  return { ...event, data: Buffer.from(base64, 'base64') };
}

function readData(data: Uint8Array, type = 'application/json'): unknown {
  if (JSON_TYPE.test(type)) return decodeJson(data);
  return TEXT_TYPE.test(type) && !OTHER_CHARSET.test(type) ? decodeText(data) : Buffer.from(data);
}
