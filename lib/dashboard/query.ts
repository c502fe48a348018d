import { checkLetterId, checkQuery } from '../admin/selection.js';
import type { DeadLetterReason } from '../core/delivery/delivery.js';
import { type Check, is, isServiceName, natsName } from '../util/check.js';
import { parseIsoTime } from '../util/iso-time.js';
import { show } from '../util/text.js';
import { Refused } from './refusal.js';

type Parser<T> = (text: string, name: string) => T;
type Parsers = Record<string, Parser<unknown>>;
type Parsed<Fields extends Parsers, Needed extends keyof Fields> = {
  [Name in keyof Fields]?: ReturnType<Fields[Name]>;
} & { [Name in Needed]: ReturnType<Fields[Name]> };

export function invalid(message: string): never {
  throw new Refused('invalid', message);
}

/**
 * Parses a query string. It refuses an unknown, empty or repeated parameter, because a filter that was ignored would
 * widen a discard.
 */
export function parseQuery<Fields extends Parsers, Needed extends keyof Fields & string = never>(
  query: URLSearchParams,
  fields: Fields,
  ...needed: Needed[]
): Parsed<Fields, Needed> {
  const parsed: Record<string, unknown> = {};
  for (const [name, text] of query) {
    if (!Object.hasOwn(fields, name)) {
      invalid(`${show(name)} is not a parameter. The parameters are: ${Object.keys(fields).join(', ') || 'none'}.`);
    }
    if (name in parsed) invalid(`\`${name}\` is given more than once.`);
    if (text === '') invalid(`\`${name}\` is empty.`);
    parsed[name] = fields[name]!(text, name);
  }
  for (const name of needed) if (!(name in parsed)) invalid(`\`${name}\` is missing.`);
  return parsed as Parsed<Fields, Needed>;
}

function checked(check: Check): Parser<string> {
  return (text, name) => {
    const [problem] = check(text.trim(), name);
    return problem ? invalid(problem) : text.trim();
  };
}

function matching(expected: string, pattern: RegExp): Parser<string> {
  return checked(is(expected, (text) => pattern.test(text as string)));
}

const letterFilter = checked((value, name) => checkQuery({ [name]: value }, ''));
const digits = matching('a whole number of at least 1', /^0*[1-9]\d{0,14}$/);
const trueOrFalse = matching('true or false', /^(true|false)$/);

/** Spaces are part of a key or of a timer's name. */
export const exactText: Parser<string> = (text) => text;
export const trimmed = matching('text', /./s);
export const name = checked(natsName);
export const service = checked(is("a service's name", isServiceName));
export const letterId = checked(checkLetterId);
export const subject = letterFilter;
export const sequence: Parser<number> = (text, name) => Number(digits(text, name));
export const flag: Parser<boolean> = (text, name) => trueOrFalse(text, name) === 'true';

export const time: Parser<Date> = (text, name) => {
  const millis = parseIsoTime(text);
  if (typeof millis === 'number' && !Number.isNaN(millis)) return new Date(millis);
  return invalid(`\`${name}\` must be a time with a zone, such as 2026-03-01T14:30Z, but it is ${show(text)}.`);
};

export const LETTER_FILTER = {
  consumer: name,
  group: letterFilter,
  key: exactText,
  subject,
  reason: letterFilter as Parser<DeadLetterReason>,
  since: time,
  until: time,
};
