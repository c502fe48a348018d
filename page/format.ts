const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const tenths = new Intl.NumberFormat('en', { maximumFractionDigits: 1 });
const moments = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'long' });

const UNITS = [
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['min', 60_000],
] as const;

export function number(value: number): string {
  return (value < 10 ? tenths : whole).format(value);
}

export function counted(count: number, noun: string): string {
  return `${number(count)} ${noun}${count === 1 ? '' : 's'}`;
}

export function duration(millis: number): string {
  const [unit, size] = UNITS.find(([, size]) => millis >= 2 * size) ?? ['s', 1000];
  return millis < size ? '<1 s' : `${Math.floor(millis / size)} ${unit}`;
}

export function bytes(size: number): string {
  if (size < 1000) return counted(size, 'byte');
  return size < 1e6 ? `${number(size / 1000)} kB` : `${number(size / 1e6)} MB`;
}

/** In the reader's time zone, which it names. */
export function moment(time: string): string {
  return moments.format(new Date(time));
}
