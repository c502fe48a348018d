import type { Context, TextMapGetter, TextMapSetter } from '@opentelemetry/api';
import { headerBytes, headersFrom, type MessageHeaders } from '../../broker/headers.js';
import { checkedHeader } from '../publishing/headers.js';
import type { Outgoing } from '../publishing/outgoing.js';
import type { Api } from './api.js';

/** Reads headers in any case. NATS keeps the case of names, and clients that follow HTTP style send `Traceparent`. */
const getter: TextMapGetter<MessageHeaders> = {
  keys: (headers) => headers.keys().map((name) => name.toLowerCase()),
  get(headers, key) {
    const wanted = key.toLowerCase();
    const found: string[] = [];
    for (const [name, values] of headers) if (name.toLowerCase() === wanted) found.push(...values);
    return found.length > 1 ? found : found[0];
  },
};

const setter: TextMapSetter<Map<string, string[]>> = {
  set(added, name, value) {
    added.set(name, checkedHeader(name, value));
  },
};

/** @internal */
export function extract(api: Api, context: Context, headers: MessageHeaders): Context {
  return api.propagation.extract(context, headers, getter);
}

/** @internal Returns the message with this context in its headers, in place of any context that it had. */
export function inject(api: Api, context: Context, message: Outgoing): Outgoing {
  const added = new Map<string, string[]>();
  api.propagation.inject(context, added, setter);
  if (added.size === 0) return message;
  const replaced = [...added.keys()].map((name) => name.toLowerCase());
  // The old `tracestate` is removed too, because it belongs to the old `traceparent`.
  if (replaced.includes('traceparent')) replaced.push('tracestate');
  const kept = [...message.headers].filter(([name]) => !replaced.includes(name.toLowerCase()));
  const headers = headersFrom([...kept, ...added]);
  return { ...message, headers, size: message.data.length + headerBytes(headers) };
}
