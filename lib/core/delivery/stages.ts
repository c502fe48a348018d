import type { Step } from './pipeline.js';

/**
 * The order of a message's steps, outermost first. The core or a feature supplies each step, and a handler has only
 * those that its options need. Nest's guards, pipes, interceptors and filters run inside the last one.
 */
export const STAGES = [
  // These come before `concurrency`, so that their reads and writes take no concurrency slot.
  'redrive',
  'gatherAcks',
  'deadLetter',
  'attempts',
  'concurrency',
  // It comes before the other waits, so that a message which may not run takes no rate limit and no transaction.
  'circuitGate',
  // All waits come before the rate limit is charged. Otherwise messages could save up starts and then run in a burst.
  'rateLimitWait',
  'epoch',
  'transactionSlot',
  'rateLimitCharge',
  // The attempt starts here.
  'crashIsolation',
  'telemetry',
  'propagation',
  // Users' interceptors are outside `backoff`, so that they see the final outcome.
  'interceptors',
  'circuitBreaker',
  // It turns an error into a retry or a dead letter, so a step inside it may throw.
  'backoff',
  'subjectCheck',
  // The contract comes before the key function of `idempotency`, which gets its output.
  'contract',
  'deduplication',
] as const;

export type Stage = (typeof STAGES)[number];

export type Steps = { readonly [Name in Stage]?: Step | readonly Step[] | undefined };

/** Returns the steps from the stage `first` to just before the stage `end`, outermost first. */
export function inOrder(steps: Steps, first: Stage = STAGES[0], end?: Stage): Step[] {
  return STAGES.slice(STAGES.indexOf(first), end && STAGES.indexOf(end)).flatMap((stage) => steps[stage] ?? []);
}

/** Joins sets of steps. Two steps for one stage would have no defined order, so that is an error. */
export function joinSteps(...sets: readonly Steps[]): Steps {
  const joined: { -readonly [Name in Stage]?: Steps[Name] } = {};
  for (const stage of STAGES) {
    const [step, other] = sets.map((steps) => steps[stage]).filter((each) => each !== undefined);
    if (other) throw new Error(`Two steps were given for the stage ${stage}.`);
    if (step) joined[stage] = step;
  }
  return joined;
}
