import { types } from 'node:util';
import { DecodeError } from '../../core/delivery/json.js';
import { show } from '../../util/text.js';

/**
 * A CloudEvent as a handler receives it. A publish may leave out `specversion` and `id`, and also `source` if the codec
 * has one.
 */
export interface CloudEventPayload<Data = unknown> {
  /** The version of CloudEvents. */
  specversion: string;
  /** Identifies the event among the events of its source. */
  id: string;
  /** Where the event happened, as a URI reference. */
  source: string;
  /** The kind of event. */
  type: string;
  /** What the event is about, within the source. It is not the NATS subject. */
  subject?: string;
  /** When the event happened, in RFC 3339 format. */
  time?: string;
  /** The media type of `data`. */
  datacontenttype?: string;
  /** The schema of `data`. */
  dataschema?: string;
  /** The event's data: parsed if it is JSON, a string if it is text, and bytes otherwise. */
  data?: Data;
  /** Extension attributes. In binary mode they arrive as strings. */
  [extension: string]: unknown;
}

/** Options of `Codecs.cloudEvents`. They apply only to publishing: a handler reads both modes. */
export interface CloudEventsOptions {
  /** `'binary'`, the default, puts the attributes in headers, and `'structured'` puts the whole event in the body. */
  mode?: 'binary' | 'structured';
  /** The `source` of events that have none. */
  source?: string;
}

/** @internal */
export type Attributes = Record<string, string | number | boolean>;

/** @internal Returns why the attributes are not a valid CloudEvent, or `undefined` if they are. */
export function eventProblem(attributes: Readonly<Record<string, unknown>>): string | undefined {
  for (const name of ['specversion', 'id', 'source', 'type']) {
    const value = attributes[name];
    if (typeof value !== 'string' || value === '')
      return `its \`${name}\` must be a non-empty string, but it is ${show(value)}`;
  }
  return attributes.specversion === '1.0'
    ? undefined
    : `its \`specversion\` is ${show(attributes.specversion)}, but must be '1.0'`;
}

/** @internal Returns the attributes that are set, converted to types that both modes can carry. */
export function toAttributes(given: Readonly<Record<string, unknown>>): Attributes {
  const attributes: Attributes = {};
  for (const [name, value] of Object.entries(given)) {
    if (value === undefined || value === null) continue;
    if (!/^[a-z0-9]+$/.test(name)) {
      throw new TypeError(
        `a CloudEvent's attribute name may contain only lower-case letters and digits, but it is ${show(name)}. Your own fields belong in \`data\`.`,
      );
    }
    attributes[name] = toAttribute(name, value);
  }
  return attributes;
}

function toAttribute(name: string, value: unknown): Attributes[string] {
  if (typeof value === 'string' || typeof value === 'boolean') return value;
  if (typeof value === 'number' && value === (value | 0)) return value;
  if (types.isDate(value)) return value.toISOString();
  if (types.isUint8Array(value)) return Buffer.from(value).toString('base64');
  if (value instanceof URL) return value.href;
  throw new TypeError(
    `the CloudEvent's \`${name}\` must be a string, a boolean, a 32-bit integer, a Date, a URL or bytes.`,
  );
}

/**
 * @internal Returns the event's message id. It is a stored format, so never change it. The space is a safe separator,
 * because encoding removes spaces from both parts.
 */
export function identityOf({ source, id }: Pick<CloudEventPayload, 'source' | 'id'>): string {
  return `${toHeaderValue(source)} ${toHeaderValue(id)}`;
}

/** @internal Percent-encodes space, `"`, `%`, and everything that is not printable ASCII. */
export function toHeaderValue(text: string): string {
  return text.replace(/[^!#$&-~]+/g, (run) => Buffer.from(run).toString('hex').toUpperCase().replace(/../g, '%$&'));
}

/** @internal Decodes a header value. Older senders quote values instead of encoding them, and do not escape `%`. */
export function fromHeaderValue(name: string, value: string): string {
  const unquoted = /^".*"$/s.test(value) ? value.slice(1, -1).replace(/\\(.)/gs, '$1') : value;
  try {
    return unquoted.replace(/(?:%[0-9a-f]{2})+/gi, (run) => decodeURIComponent(run));
  } catch (cause) {
    throw new DecodeError(`The header ${name} is not percent-encoded UTF-8: ${show(value)}`, { cause });
  }
}
