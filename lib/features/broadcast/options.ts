import type { OptionRules } from '../../core/config/option-rules.js';
import * as check from '../../util/check.js';

export const broadcastRules: OptionRules = {
  check: check.boolean,
  conflicts: {
    ordered: 'one instance owns each key',
    bind: 'each instance needs a consumer of its own',
    startAt: 'each instance begins when it starts',
    idempotency: 'it would let only one instance run each message',
    transactional: 'it would let only one instance commit each message',
    rateLimit: 'instances would take starts from each other',
  },
};
