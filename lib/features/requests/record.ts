import { NatsRecord } from '@nestjs/microservices';
import { headersFrom, markReceived, type MessageHeaders, wasReceived } from '../../broker/headers.js';
import { checkedHeader } from '../publishing/headers.js';
import { isObject } from '../../util/check.js';

export interface Unpacked {
  readonly payload: unknown;
  readonly headers: MessageHeaders | undefined;
}

/**
 * Returns the payload and the headers of a value that may be a `NatsRecord`.
 *
 * @throws TypeError for a header that cannot be sent.
 */
export function unpack(value: unknown, defaultHeaders?: object): Unpacked {
  const record: { data: unknown; headers?: unknown } = value instanceof NatsRecord ? value : { data: value };
  return { payload: record.data, headers: mergeHeaders(defaultHeaders, record.headers ?? undefined) };
}

/** Merges a record's headers over the defaults. They can be a plain object, or the headers of either NATS client. */
function mergeHeaders(defaults: object | undefined, own: unknown): MessageHeaders | undefined {
  if (own === undefined && !defaults) return undefined;
  if (own !== undefined && !isObject(own)) throw new TypeError("a NatsRecord's headers must be an object.");
  const entries = [defaults ?? {}, own ?? {}].flatMap((given) => {
    const pairs = Symbol.iterator in given ? [...(given as Iterable<[string, unknown]>)] : Object.entries(given);
    return pairs
      .filter(([, value]) => value !== undefined)
      .map(([name, value]): [string, string[]] => [name, checkedHeader(name, value, given)]);
  });
  const headers = headersFrom(entries);
  return own && wasReceived(own) ? markReceived(headers) : headers;
}
