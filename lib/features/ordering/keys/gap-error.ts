import { formatDuration } from '../../../util/duration.js';
import { show } from '../../../util/text.js';
import type { KeyQueuePolicy } from './key-queue-ports.js';

/** Returns the report that the versions from `expected` up to, but not including, `next` did not arrive. */
export function gapError(
  key: string,
  expected: number,
  next: number,
  { gapTimeout, onGap }: NonNullable<KeyQueuePolicy['versioned']>,
): Error {
  const missing = next - 1 > expected ? `Versions ${expected} to ${next - 1}` : `Version ${expected}`;
  const consequence = onGap === 'park' ? 'the key is parked' : `the key continues at version ${next}`;
  return new Error(
    `${missing} of the key ${show(key)} did not arrive within ${formatDuration(gapTimeout)}, so ${consequence}`,
  );
}
