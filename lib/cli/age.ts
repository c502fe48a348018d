import { DAY, formatDuration } from '../util/duration.js';

/** Returns how long ago that time was, rounded down to a unit that suits it. */
export function ageOf(time: Date): string {
  const age = Date.now() - time.getTime();
  const unit = [DAY, 3_600_000, 60_000].find((size) => age >= 2 * size) ?? 1000;
  return age < unit ? '<1s' : formatDuration(age - (age % unit));
}
