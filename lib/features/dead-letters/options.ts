import * as check from '../../util/check.js';
import { DAY, type Duration } from '../../util/duration.js';

/** How many dead letters are kept. At a limit of size, new ones are refused and their messages stay where they are. */
export interface DeadLetterLimits {
  /** A letter is deleted at this age. Those of parked keys never are. */
  maxAge?: Duration;
  /** The most bytes of all letters together. */
  maxBytes?: number;
  /** The most letters. */
  maxMessages?: number;
}

/** @internal */
export const checkDeadLetterLimits = check.object({
  maxAge: check.duration(1000, 3650 * DAY),
  maxBytes: check.wholeNumber(1),
  maxMessages: check.wholeNumber(1),
});
