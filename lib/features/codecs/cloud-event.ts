import { types } from 'node:util';
import { DecodeError } from '../../core/delivery/json.js';
import { show } from '../../util/text.js';

/** A CloudEvent as a handler gets it. A publish may leave out `specversion`, `id`, and a `source` that its codec has. */
export interface CloudEventPayload<Data = unknown> {
  /** The version of CloudEvents. */
  specversion: string;
  /** Tells the event from the others of its source. */
  id: string;
  /** Where it happened, as a URI reference. */
  source: string;
  /** What kind of thing happened. */
  type: string;
  /** What it happened to, within the source. It is not the NATS subject. */
  subject?: string;
  /** When it happened, in RFC 3339. */
  time?: string;
  /** The media type of `data`. */
  datacontenttype?: string;
  /** The schema of `data`. */
  dataschema?: string;
  /** Parsed if it is JSON, a string if it is text, and bytes otherwise. */
  data?: Data;
  /** Extension attributes. In binary mode they arrive as strings. */
  [extension: string]: unknown;
}

/** Options of `Codecs.cloudEvents`. They concern publishing: either mode is read. */
export interface CloudEventsOptions {
  /** `'binary'`, the default, puts the attributes in headers, and `'structured'` puts the whole event in the body. */
  mode?: 'binary' | 'structured';
  /** The `source` of events that have none. */
  source?: string;
}

/** @internal */
export type Attributes = Record<string, string | number | boolean>;

/** @internal What keeps these attributes from being an event's, if anything. */
export function eventProblem(attributes: Readonly<Record<string, unknown>>): string | undefined {
  for (const name of ['specversion', 'id', 'source', 'type']) {
    const value = attributes[name];
    if (typeof value !== 'string' || value === '')
      return `its \`${name}\` must be a non-empty string, but it is ${show(value)}`;
  }
  return attributes.specversion === '1.0'
    ? undefined
    : `its \`specversion\` is ${show(attributes.specversion)}, and not '1.0'`;
}

/** @internal The attributes that are set, in the forms that both modes can carry. */
export function toAttributes(given: Readonly<Record<string, unknown>>): Attributes {
  const attributes: Attributes = {};
  for (const [name, value] of Object.entries(given)) {
    if (value === undefined || value === null) continue;
    if (!/^[a-z0-9]+$/.test(name)) {
      throw new TypeError(
        `a CloudEvent's attribute has a name of lower-case letters and digits, unlike ${show(name)}. Your own fields belong in \`data\`.`,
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

/** @internal A stored format: never change it. Neither part can hold a space once it is encoded. */
export function identityOf({ source, id }: Pick<CloudEventPayload, 'source' | 'id'>): string {
  return `${toHeaderValue(source)} ${toHeaderValue(id)}`;
}

/** @internal Percent-encodes space, `"`, `%`, and all that is not printable ASCII. */
export function toHeaderValue(text: string): string {
  return text.replace(/[^!#$&-~]+/g, (run) => Buffer.from(run).toString('hex').toUpperCase().replace(/../g, '%$&'));
}

/** @internal Older senders quote values instead of encoding them, and leave a `%` as it is. */
export function fromHeaderValue(name: string, value: string): string {
  const unquoted = /^".*"$/s.test(value) ? value.slice(1, -1).replace(/\\(.)/gs, '$1') : value;
  try {
    return unquoted.replace(/(?:%[0-9a-f]{2})+/gi, (run) => decodeURIComponent(run));
  } catch (cause) {
    throw new DecodeError(`The header ${name} is not percent-encoded UTF-8: ${show(value)}`, { cause });
  }
}
