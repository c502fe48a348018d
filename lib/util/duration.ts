/** A length of time: `'250ms'`, `'30s'`, `'5m'`, `'1h'`, `'7d'`, a sum such as `'1h30m'`, or a number of milliseconds. */
export type Duration = number | string;

const UNIT_MILLIS: Readonly<Record<string, number>> = {
  ms: 1,
  s: 1000,
  m: 60_000,
  h: 3_600_000,
  d: 86_400_000,
};
const TERM = /^\s*(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)\s*$/;
const BETWEEN_TERMS = /(?<=[a-z])\s*(?=\d)/;

export const DAY = 86_400_000;
export const NANOS_PER_MILLI = 1_000_000;
export const DURATION_FORMS = "a duration such as '250ms', '30s', '5m', '1h30m' or '7d', or a number of milliseconds";

/** Returns milliseconds, or `undefined` if the value is not a duration. Accepts `1h30m`, as the `nats` CLI does. */
export function parseDuration(value: unknown): number | undefined {
  if (typeof value === 'number') return Number.isFinite(value) && value >= 0 ? value : undefined;
  if (typeof value !== 'string') return undefined;
  let millis = 0;
  for (const term of value.split(BETWEEN_TERMS)) {
    const match = TERM.exec(term);
    if (!match) return undefined;
    millis += Number(match[1]) * UNIT_MILLIS[match[2]!]!;
  }
  return millis;
}

export function toMillis(value: Duration): number {
  const millis = parseDuration(value);
  if (millis === undefined) throw new TypeError(`Expected ${DURATION_FORMS}, got ${JSON.stringify(value)}.`);
  return millis;
}

export function toNanos(millis: number): number {
  return Math.round(millis * NANOS_PER_MILLI);
}

/** Formats with the largest unit that gives a whole number: 90000 is `90s`. */
export function formatDuration(millis: number): string {
  const rounded = Math.round(millis);
  const [unit, size] = Object.entries(UNIT_MILLIS).findLast(([, n]) => rounded >= n && rounded % n === 0) ?? ['ms', 1];
  return `${rounded / size}${unit}`;
}

export function formatNanos(nanos: number): string {
  return formatDuration(nanos / NANOS_PER_MILLI);
}

export function clamp(value: number, min: number, max: number): number {
  return Math.min(Math.max(value, min), max);
}
