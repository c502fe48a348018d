import { falseOr, type OptionRules } from '../../core/config/option-rules.js';
import * as check from '../../util/check.js';
import type { Duration } from '../../util/duration.js';
import type { SubjectPattern } from '../../util/subject.js';
import { type KeyFunction, type Ordering, splitFields, splitProblems, toOrdering } from '../ordering/options.js';
import { rateLimitRules } from '../rate-limit/options.js';

/**
 * How a handler's messages are grouped, and what each group may do.
 *
 * @example
 * @JetStreamHandler('mail.{tenant}.send', { group: { key: 'tenant', rateLimit: { max: 10, per: '1s' } } })
 */
export interface GroupOptions {
  /**
   * The group's key: the name of a subject parameter, a list of such names, or a function of the payload and the
   * context. With a function, one worker runs all groups.
   */
  key: string | readonly string[] | KeyFunction;
  /** How many messages of one group run at once, across all instances. Default: the handler's `concurrency`. */
  concurrency?: number;
  /** Starts at most `max` messages of one group in any period of `per`, across all instances. Default off. */
  rateLimit?: { max: number; per: Duration } | false;
  /** How many partitions the groups are split into. At most this many workers can share the groups. Default 16. */
  partitions?: number;
  /**
   * By default the server keeps a partitioned copy of your stream, so that all workers share the groups. With `false`,
   * the handler reads your stream directly: one worker is active, and the others are on standby.
   */
  copy?: boolean;
  /** The size limit of the copy, in bytes, as for `ordered`. */
  maxBytes?: number;
}

// An error names the first fields as an example.
const { key, ...otherFields } = splitFields;
const checkGroup = check.object(
  { key, concurrency: check.wholeNumber(1), rateLimit: rateLimitRules.check, ...otherFields },
  ['key'],
);

/** @internal */
export const groupRules: OptionRules<{ group?: GroupOptions | false; transactional?: boolean | 'staged' }> = {
  check: falseOr(checkGroup),
  conflicts: {
    ordered: 'a group keeps no order, and an ordered key already runs one message at a time',
    batch: 'a batch would mix groups, and start its messages together',
    broadcast: 'one instance owns each group',
    rateLimit: 'a partition could not move while its messages wait (`group.rateLimit` limits each group)',
  },
  problems: ({ group, transactional, bind = false }, pattern) => [
    ...(group && pattern ? splitProblems('group', group, pattern, bind) : []),
    ...(transactional === 'staged'
      ? [
          "`group` cannot be combined with `transactional: 'staged'`, whose table knows no groups. Use `transactional: true`.",
        ]
      : []),
  ],
};

/** @internal Returns how the messages are split. A group is never parked, so that a failure blocks nothing. */
export function toGrouping(options: GroupOptions, pattern: SubjectPattern): Omit<Ordering, 'key'> {
  return { ...toOrdering({ ...options, onExhausted: 'skip' }, pattern), option: 'group' };
}
