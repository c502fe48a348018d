import { VERSION } from '../../../broker/headers.js';
import type { Delivery, Outcome } from '../../../core/delivery/delivery.js';
import { DecodeError } from '../../../core/delivery/json.js';
import { toError } from '../../../util/error-text.js';
import { show } from '../../../util/text.js';
import type { OrderedRoute } from '../options.js';

/** Keys are limited because they are stored in records, and a record must fit in one message. */
const MAX_KEY_LENGTH = 1024;

/** A message's key and version, or a `terminate` outcome that says why it cannot be ordered. */
export type Place = { key: string; version: number | undefined } | (Outcome & { kind: 'terminate' });

export function placeOf(
  route: OrderedRoute,
  message: Pick<Delivery, 'subject' | 'headers'>,
  view: () => Delivery,
): Place {
  const { versioned } = route.ordering;
  try {
    return {
      key: keyOf(route, message.subject, view),
      version: versioned && versionOf(message.headers, versioned.first),
    };
  } catch (thrown) {
    return noPlace(thrown);
  }
}

export function noPlace(thrown: unknown): Place {
  const error = toError(thrown);
  return { kind: 'terminate', reason: error instanceof DecodeError ? 'undecodable' : 'invalid', error };
}

/** @throws if the message has no key. */
function keyOf({ ordering }: OrderedRoute, subject: string, view: () => Delivery): string {
  if (!ordering.key) {
    const tokens = subject.split('.');
    const { keyTokens } = ordering;
    return keyTokens.length === 1 ? tokens[keyTokens[0]!]! : keyTokens.map((position) => tokens[position]).join('.');
  }
  const key: unknown = ordering.key(view());
  if ((typeof key === 'string' && key !== '' && key.length <= MAX_KEY_LENGTH) || Number.isSafeInteger(key))
    return String(key);
  throw new TypeError(
    `The ${ordering.option === 'group' ? 'group' : 'ordering'} key must be a string of 1 to ${MAX_KEY_LENGTH} characters, but it is ${show(key)}`,
  );
}

/** @throws if the message has no usable version. */
function versionOf(headers: Delivery['headers'], first: number): number {
  const name = headers.keys().find((each) => each.toLowerCase() === VERSION.toLowerCase());
  const values = name ? headers.values(name) : [];
  if (values.length === 1 && /^\d{1,15}$/.test(values[0]!) && Number(values[0]) >= first) return Number(values[0]);
  const found = values.length === 0 ? 'it is missing' : `it is ${show(values.join(', '))}`;
  throw new TypeError(`The header ${VERSION} must be a whole number from ${first}, but ${found}`);
}
