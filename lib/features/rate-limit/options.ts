import { falseOr, type OptionRules } from '../../core/config/option-rules.js';
import * as check from '../../util/check.js';
import type { Duration } from '../../util/duration.js';

export interface RateLimitOptions {
  readonly max: number;
  readonly per: Duration;
}

export const rateLimitRules: OptionRules<{ transactional?: boolean | 'staged' }> = {
  check: falseOr(check.object({ max: check.wholeNumber(1), per: check.duration(10) }, ['max', 'per'])),
  problems: ({ transactional }) =>
    transactional === 'staged'
      ? [
          "`rateLimit` cannot be combined with `transactional: 'staged'`, which must work without NATS. Use `transactional: true`.",
        ]
      : [],
};
