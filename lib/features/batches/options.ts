import { falseOr, type OptionRules } from '../../core/config/option-rules.js';
import * as check from '../../util/check.js';
import type { Duration } from '../../util/duration.js';

export const DEFAULT_BATCHES_AT_ONCE = 4;

export interface BatchOptions {
  readonly size: number;
  readonly wait: Duration;
}

export const batchRules: OptionRules<{ batch?: BatchOptions | false }> = {
  check: falseOr(check.object({ size: check.wholeNumber(1), wait: check.duration(1) }, ['size', 'wait'])),
  conflicts: {
    ordered: "a key's next message would wait for a batch that waits for it",
    rateLimit: 'messages would be counted when they are collected, and not when they run',
  },
  problems: ({ batch, maxAckPending = Infinity }) =>
    batch && maxAckPending < batch.size
      ? [`\`maxAckPending\` is below \`batch.size\`, so no batch could fill. Raise it to ${batch.size} or more.`]
      : [],
};
