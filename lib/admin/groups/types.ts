import type { DeadLetterReason } from '../../core/delivery/delivery.js';
import type { Duration } from '../../util/duration.js';
import type { DeadLetterFilter } from '../selection.js';

/** The dead letters of one handler that have the same reason and the same error, apart from ids and numbers. */
export interface DeadLetterGroup {
  /** The value for the filter `group`. It is the same in every process. */
  id: string;
  /** The consumer whose handler gave up. */
  consumer: string;
  /** Why the messages were given up. */
  reason: DeadLetterReason;
  /** The error of the group's first dead letter. */
  error: { name: string; message: string };
  /** That error's message, with `…` in place of each id and number. */
  pattern: string;
  /** The number of dead letters. */
  count: number;
  /** When the first one failed. */
  firstAt: Date;
  /** When the last one failed. */
  lastAt: Date;
}

/** Which dead letters to group. */
export interface DeadLetterGroupQuery extends DeadLetterFilter {
  /** Return after about this time, with the groups so far. A later call continues. By default there is no limit. */
  timeLimit?: Duration | undefined;
}

/** The result of `JetStreamAdmin.groupDeadLetters()`. */
export interface DeadLetterGroups {
  /** The groups, largest first. Only the 500 largest are listed. */
  groups: DeadLetterGroup[];
  /** The number of matching dead letters that are in no listed group: corrupt ones, and those past the limit of groups. */
  ungrouped: number;
  /** About how many dead letters have not been read yet. It is 0 unless `timeLimit` has ended the call. */
  unread: number;
}
