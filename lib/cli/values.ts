import { InvalidArgumentError } from 'commander';
import { checkLetterId } from '../admin/selection.js';
import { checkTimerCursor } from '../admin/timers.js';
import { checkTimerName } from '../features/scheduling/options.js';
import { type Check, natsName } from '../util/check.js';
import { DAY, parseDuration } from '../util/duration.js';
import { parseIsoTime } from '../util/iso-time.js';
import { filterProblem } from '../util/subject.js';

function invalid(reason: string): never {
  throw new InvalidArgumentError(reason);
}

function checked(check: Check, clean = (text: string) => text.trim()): (text: string) => string {
  return (text) => {
    const [problem] = check(clean(text), 'It');
    return problem ? invalid(problem.replace('`It`', 'It').replace(/, but it is .*/s, '.')) : clean(text);
  };
}

export const toName = checked(natsName);
export const toLetterId = checked(checkLetterId);
export const toTimerCursor = checked(checkTimerCursor);
/** Spaces are part of a timer's name. */
export const toTimerName = checked(checkTimerName, (text) => text);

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
  const time = new Date(ago === undefined ? parseIso(text) : Date.now() - ago);
  if (!Number.isNaN(time.getTime())) return time;
  return invalid('It must be an ISO date such as 2026-03-01 or 2026-03-01T14:30Z, or a duration ago such as 2h.');
}

function parseIso(text: string): number {
  const time = parseIsoTime(text);
  return time === 'no-zone' ? invalid('It needs a time zone: add Z for UTC, or an offset such as +02:00.') : time;
}
