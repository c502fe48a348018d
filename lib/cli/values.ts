import { InvalidArgumentError } from 'commander';
import { checkLetterId } from '../admin/selection.js';
import { type Check, natsName } from '../util/check.js';
import { DAY, parseDuration } from '../util/duration.js';
import { filterProblem } from '../util/subject.js';

const ISO_TIME = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(?:(:\d\d)(?:[.,](\d+))?)? ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?)?$/i;

function invalid(reason: string): never {
  throw new InvalidArgumentError(reason);
}

function checked(check: Check): (text: string) => string {
  return (text) => {
    const [problem] = check(text.trim(), 'It');
    return problem ? invalid(problem.replace('`It`', 'It').replace(/, but it is .*/s, '.')) : text.trim();
  };
}

export const toName = checked(natsName);
export const toLetterId = checked(checkLetterId);

export function toSubject(text: string): string {
  const problem = filterProblem(text);
  return problem ? invalid(`It is not a valid subject: ${problem}.`) : text;
}

export function toCount(text: string): number {
  const count = /^\s*\d{1,15}\s*$/.test(text) ? Number(text) : 0;
  return count >= 1 ? count : invalid('It must be a whole number of at least 1, in digits only.');
}

export function toInterval(text: string): number {
  const millis = parseDuration(text) ?? 0;
  return millis >= 100 && millis <= DAY ? millis : invalid('It must be a duration from 100ms to 1d, such as 5s.');
}

export function toTime(text: string): Date {
  const ago = parseDuration(text.replace(/\s+ago\s*$/, ''));
  const time = new Date(ago === undefined ? parseIso(text.trim()) : Date.now() - ago);
  if (!Number.isNaN(time.getTime())) return time;
  return invalid('It must be an ISO date such as 2026-03-01 or 2026-03-01T14:30Z, or a duration ago such as 2h.');
}

// `Date.parse` alone is too lenient: it guesses what 01/02/2026 means, and turns 30 February into a day in March.
function parseIso(text: string): number {
  const [, day, minute, second = ':00', fraction = '', zone] = ISO_TIME.exec(text) ?? [];
  if (!day || new Date(day).getUTCDate() !== Number(day.slice(8))) return NaN;
  if (minute && !zone) invalid('It needs a time zone: add Z for UTC, or an offset such as +02:00.');
  const [, hours = '+00', minutes = '00'] = /^([+-]\d\d):?(\d\d)?$/.exec(zone ?? '') ?? [];
  return Date.parse(`${day}T${minute ?? '00:00'}${second}.${fraction.padEnd(3, '0').slice(0, 3)}${hours}:${minutes}`);
}
