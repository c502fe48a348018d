import { types } from 'node:util';
import { DEAD_LETTER_REASONS, type DeadLetterReason } from '../core/delivery/delivery.js';
import * as check from '../util/check.js';
import { filterProblem } from '../util/subject.js';
import { BATCH_SIZE } from './found.js';
import { GROUP_ID } from './groups/group-of.js';

/** Filters dead letters. A dead letter must match every field that is set. */
export interface DeadLetterFilter {
  /** Only dead letters of this consumer. */
  consumer?: string | undefined;
  /** Only dead letters of the group with this `id`, as `groupDeadLetters` returns it. */
  group?: string | undefined;
  /** Only dead letters of this parked key. */
  key?: string | undefined;
  /** Only dead letters whose original subject matches. The wildcards `*` and `>` are allowed. */
  subject?: string | undefined;
  /** Only dead letters with this reason. */
  reason?: DeadLetterReason | undefined;
  /** Only dead letters that failed at or after this time. */
  since?: Date | undefined;
  /** Only dead letters that failed before this time. For a parked key, the key must have been parked by then too. */
  until?: Date | undefined;
}

/** Which dead letters to list. */
export interface DeadLetterQuery extends DeadLetterFilter {
  /** Start after the dead letter with this id, to get the next page. */
  after?: string | undefined;
  /** The maximum number of dead letters to return. Default 1,000. */
  limit?: number | undefined;
}

/** Which dead letters to redrive or discard: `ids`, or those of a `consumer`, `group` or `key` that match all filters. */
export interface DeadLetterSelection extends DeadLetterFilter {
  /** Only the dead letters with these ids. */
  ids?: readonly string[] | undefined;
  /** Only count the dead letters, and change nothing. */
  dryRun?: boolean | undefined;
  /**
   * Called after each dead letter or freed key, with the count so far. If it throws, the operation stops after the
   * current batch.
   */
  onProgress?: ((count: number) => void) | undefined;
  /**
   * How many dead letters or parked keys are changed at once, from 1 to 128. Default 128, or 1 with `onProgress`, so
   * that a throw stops the operation at that dead letter.
   */
  batchSize?: number | undefined;
  /** @internal Told what makes a redrive's count differ from the number of selected dead letters. */
  onDifference?: ((difference: Difference, count: number) => void) | undefined;
}

/**
 * `whole-key`: one parked key was freed, with `count` messages. `repeated`: `count` dead letters belong to messages that
 * were redriven already.
 *
 * @internal
 */
export type Difference = 'whole-key' | 'repeated';

/** @internal */
export const LETTER_ID = /^(p?)(\d{1,15})-[0-9a-f]{8}$/;

/** @internal */
export const checkLetterId = check.is(
  "a dead letter's id, such as '12-0a1b2c3d'",
  (id) => typeof id === 'string' && LETTER_ID.test(id),
);

/** @internal */
export const checkGroupId = check.is(
  "a group's id, which has 16 hex digits, such as '9f86d081884c7d65'",
  (id) => typeof id === 'string' && GROUP_ID.test(id),
);

/** @internal */
export const checkDate = check.is('a valid Date', (value) => types.isDate(value) && !Number.isNaN(value.getTime()));

const filters: Record<keyof DeadLetterFilter, check.Check> = {
  consumer: check.natsName,
  group: checkGroupId,
  key: check.is('a string', (key) => typeof key === 'string'),
  subject: check.is('a subject, which may contain `*` and `>`', (subject) => !filterProblem(subject as string)),
  reason: check.oneOf(...DEAD_LETTER_REASONS),
  since: checkDate,
  until: checkDate,
};

/** @internal */
export const checkQuery = check.object({ ...filters, after: checkLetterId, limit: check.wholeNumber(1) });

/** @internal */
export const checkGroupQuery = check.object({ ...filters, timeLimit: check.duration() });

/** @internal */
export function selectionProblems(
  selection: DeadLetterSelection | undefined,
  more = {},
  mayCoverAll = false,
): string[] {
  const fields = {
    ...filters,
    ids: check.listOf(checkLetterId),
    dryRun: check.boolean,
    onProgress: check.callable,
    batchSize: check.wholeNumberUpTo(BATCH_SIZE),
    ...(selection?.onDifference && { onDifference: check.callable }),
  };
  const problems = check.object({ ...fields, ...more })(selection ?? {}, '');
  if (problems.length > 0) return problems;
  if (!selection?.ids) {
    return mayCoverAll || namesHandlers(selection ?? {})
      ? []
      : ['Give `consumer`, as status() names it, or `ids`, `group` or `key`.'];
  }
  const filter = (['group', 'key', 'subject', 'reason', 'since', 'until'] as const).find(
    (name) => selection[name] !== undefined,
  );
  return filter ? [`Give either \`ids\` or \`${filter}\`.`] : [];
}

/** @internal Returns true if the filter is narrow enough to be a selection by itself. */
export function namesHandlers({ consumer, group, key }: DeadLetterFilter): boolean {
  return consumer !== undefined || group !== undefined || key !== undefined;
}
