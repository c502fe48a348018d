// A row that sets or cancels a timer has a subject that no stream holds. So a relay of a release without timers fails to
// publish it and leaves it for a newer one, rather than sending it as a message that nothing can cancel.
import { digest } from '../../util/text.js';
import type { Outgoing } from '../publishing/outgoing.js';

export const TIMER_ROW_PREFIX = '_NJS1.timer.';

/** Returns the value of the row's `subject` column. */
export function rowSubjectOf({ subject, timing }: Outgoing): string {
  return timing?.timer === undefined ? subject : TIMER_ROW_PREFIX + subject;
}

/** Returns the key that all rows of the message's timer share, so that they are relayed in commit order. */
export function timerKeyOf({ subject, timing }: Outgoing): string | undefined {
  return timing?.timer === undefined ? undefined : `timer:${digest(32, subject, timing.timer)}`;
}
