import type { MergedOptions } from './handler-options.js';

type Feature = 'batch' | 'bind' | 'broadcast' | 'idempotency' | 'ordered' | 'rateLimit' | 'startAt' | 'transactional';

const CONFLICTS: readonly (readonly [Feature, Feature, why: string])[] = [
  ['batch', 'ordered', "a key's next message would wait for a batch that waits for it"],
  ['batch', 'transactional', 'each message has a transaction of its own'],
  ['batch', 'rateLimit', 'messages would be counted when they are collected, and not when they run'],
  ['broadcast', 'ordered', 'one instance owns each key'],
  ['broadcast', 'bind', 'each instance needs a consumer of its own'],
  ['broadcast', 'startAt', 'each instance begins when it starts'],
  ['broadcast', 'idempotency', 'it would let only one instance run each message'],
  ['broadcast', 'transactional', 'it would let only one instance commit each message'],
  ['broadcast', 'rateLimit', 'instances would take starts from each other'],
  ['ordered', 'rateLimit', 'a partition could not move while its messages wait'],
];

/** A sentence for each pair of options that cannot work together. */
export function combinationProblems(options: MergedOptions): string[] {
  const problems = CONFLICTS.filter(([first, second]) => options[first] && options[second]).map(
    ([first, second, why]) =>
      `\`${first}\` cannot be combined with \`${second}\`, as ${why}. Remove one, or if it comes from \`defaults\`, set it to false here.`,
  );
  const { batch, maxAckPending, rateLimit, transactional } = options;
  if (batch && maxAckPending !== undefined && maxAckPending < batch.size) {
    problems.push(
      `\`maxAckPending\` is below \`batch.size\`, so no batch could fill. Raise it to ${batch.size} or more.`,
    );
  }
  if (rateLimit && transactional === 'staged') {
    problems.push(
      "`rateLimit` cannot be combined with `transactional: 'staged'`, which must work without NATS. Use `transactional: true`.",
    );
  }
  return problems;
}
