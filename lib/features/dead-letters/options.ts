import * as check from '../../util/check.js';
import { DAY, type Duration } from '../../util/duration.js';

/**
 * Limits of the dead-letter queue. When it is full, new dead letters are refused and their messages stay in their
 * stream.
 */
export interface DeadLetterLimits {
  /** The age at which a dead letter is deleted. The dead letters of parked keys never expire. */
  maxAge?: Duration;
  /** The maximum total size of the dead letters, in bytes. */
  maxBytes?: number;
  /** The maximum number of dead letters. */
  maxMessages?: number;
}

/** @internal */
export const checkDeadLetterLimits = check.object({
  maxAge: check.duration(1000, 3650 * DAY),
  maxBytes: check.wholeNumber(1),
  maxMessages: check.wholeNumber(1),
});
