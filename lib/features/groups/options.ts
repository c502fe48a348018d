import type { OptionRules } from '../../core/config/option-rules.js';
import type { SubjectPattern } from '../../util/subject.js';
import { type OrderedOptions, type Ordering, toOrdering } from '../ordering/options.js';

/** How a handler's messages are grouped, and what each group may do. */
export type GroupOptions = Pick<OrderedOptions, 'key'>;

/** @internal */
export const groupRules: OptionRules = { check: () => ['`group` is not available yet.'] };

/** @internal */
export function toGrouping(options: GroupOptions, pattern: SubjectPattern): Omit<Ordering, 'key'> {
  return toOrdering(options, pattern);
}
