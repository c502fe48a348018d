import { isClientHeaders, type MessageHeaders, wasReceived } from '../../broker/headers.js';
import { show } from '../../util/text.js';

type GivenHeaders = Readonly<Record<string, string | readonly string[] | undefined>> | MessageHeaders;

/** Returns the headers that a caller gave for a publish, checked. */
export function readHeaders(given: GivenHeaders): Map<string, string[]> {
  // A received message's server headers could make the new message a duplicate, fail it, or even purge the stream.
  const dropsServerHeaders = wasReceived(given);
  const entries = new Map<string, string[]>();
  for (const [name, value] of Symbol.iterator in given ? given : Object.entries(given)) {
    if (value === undefined || (dropsServerHeaders && /^\s*(nats|njs)-/i.test(name))) continue;
    entries.set(name, checkedHeader(name, value, given));
  }
  return entries;
}

/**
 * Returns the header's values. Throws if they or its name would corrupt the message.
 * @param source The object that holds the header. The NATS client's headers check what is set on them, so an unusual
 * name or value there came from another client, and is forwarded unchanged.
 */
export function checkedHeader(name: string, value: unknown, source?: unknown): string[] {
  const [badName, badValue] = isClientHeaders(source) ? [/:|\r\n/, /\r\n/] : [/^$|[^!-9;-~]/, /[\r\n]/];
  if (badName.test(name)) {
    throw new TypeError(`the header name ${show(name)} must be printable ASCII with no space or colon.`);
  }
  const values: unknown[] = [value].flat();
  if (!values.every((entry): entry is string => typeof entry === 'string' && !badValue.test(entry))) {
    throw new TypeError(`the value of the header ${name} must be a string with no line break.`);
  }
  return values;
}
