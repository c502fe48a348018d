import { falseOr, type OptionRules } from '../../core/config/option-rules.js';
import * as check from '../../util/check.js';
import type { Duration } from '../../util/duration.js';

export interface BatchOptions {
  readonly size: number;
  readonly wait: Duration;
}

export const batchRules: OptionRules<{ batch?: BatchOptions | false }> = {
  check: falseOr(check.object({ size: check.wholeNumber(1), wait: check.duration(1) }, ['size', 'wait'])),
  conflicts: {
    ordered: "a key's next message would wait for a batch that waits for it",
    transactional: 'each message has a transaction of its own',
    rateLimit: 'messages would be counted when they are collected, and not when they run',
  },
  problems: ({ batch, maxAckPending = Infinity }) =>
    batch && maxAckPending < batch.size
      ? [`\`maxAckPending\` is below \`batch.size\`, so no batch could fill. Raise it to ${batch.size} or more.`]
      : [],
};
