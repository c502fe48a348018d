/** Recent starts, oldest first. Each entry counts the starts at or just before its time. */
export type Starts = readonly (readonly [time: number, count: number])[];

export interface Rate {
  readonly max: number;
  readonly per: number;
}

/**
 * Starts within this share of the period are merged into one entry, at the later time. That bounds the record's size.
 */
const GRAIN = 1 / 50;

/**
 * Grants as many of the wanted starts as fit in the period that ends now. `reopensIn` is the time until another one
 * fits.
 */
export function takeStarts(
  before: Starts,
  { max, per }: Rate,
  now: number,
  wanted: number,
): { starts: Starts; granted: number; reopensIn: number } {
  const starts = before.filter(([time]) => time > now - per);
  const room = max - starts.reduce((sum, [, count]) => sum + count, 0);
  const granted = Math.max(0, Math.min(wanted, room));
  if (granted > 0) {
    const [lastTime, lastCount] = starts.at(-1) ?? [-Infinity, 0];
    const time = Math.max(now, lastTime);
    const grainOf = (moment: number): number => Math.floor(moment / (per * GRAIN));
    if (grainOf(lastTime) === grainOf(time)) starts.splice(-1, 1, [time, lastCount + granted]);
    else starts.push([time, granted]);
  }
  return { starts, granted, reopensIn: granted < room ? 0 : starts[0]![0] + per - now };
}
