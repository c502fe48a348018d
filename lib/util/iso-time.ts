const ISO_TIME = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(?:(:\d\d)(?:[.,](\d+))?)? ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?)?$/i;

/**
 * Returns an ISO 8601 time in milliseconds since 1970, or `NaN`. A date alone means its start in UTC. `Date.parse` is
 * too lenient: it guesses what 01/02/2026 means, and turns 30 February into a day in March.
 */
export function parseIsoTime(text: string): number | 'no-zone' {
  const [, day, minute, second = ':00', fraction = '', zone] = ISO_TIME.exec(text.trim()) ?? [];
  if (!day || new Date(day).getUTCDate() !== Number(day.slice(8))) return NaN;
  if (minute && !zone) return 'no-zone';
  const [, hours = '+00', minutes = '00'] = /^([+-]\d\d):?(\d\d)?$/.exec(zone ?? '') ?? [];
  return Date.parse(`${day}T${minute ?? '00:00'}${second}.${fraction.padEnd(3, '0').slice(0, 3)}${hours}:${minutes}`);
}
