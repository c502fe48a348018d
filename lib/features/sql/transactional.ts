import type { OptionRules } from '../../core/config/option-rules.js';
import type { Route } from '../../core/runtime/route.js';
import * as check from '../../util/check.js';
import type { Idempotency } from '../idempotency/options.js';

export type SqlRoute = Route<{ transactional?: boolean | 'staged'; idempotency?: Idempotency | undefined }>;

export const transactionalRules: OptionRules = {
  check: check.is("true, false or 'staged'", (value) => typeof value === 'boolean' || value === 'staged'),
};
