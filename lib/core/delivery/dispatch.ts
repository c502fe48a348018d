import type { Outcome } from './delivery.js';
import type { HeldMessage } from './held-message.js';
import { compose, type Ending, type Pipeline, type Step, whenEnded } from './pipeline.js';
import type { Scheduler } from './scheduler.js';

/** Takes a message through its steps, and calls back once. */
export type Dispatch = (held: HeldMessage, ended: (ending: Ending) => void) => void;

export function dispatchTo(pipeline: Pipeline): Dispatch {
  return (held, ended) => whenEnded(pipeline(held), ended);
}

/**
 * Runs the `outside` steps, then the scheduler, then `inside`. If all outside steps act only on failures and
 * redeliveries, a first delivery skips them unless it fails. That saves their promises for every other message.
 */
export function dispatchThrough(outside: readonly Step[], scheduler: Scheduler, inside: Pipeline): Dispatch {
  const throughAll = dispatchTo(compose([...outside, scheduler], inside));
  if (!outside.every((step) => step.afterFailure !== undefined)) return throughAll;

  const runFailureSteps = async (held: HeldMessage, outcome: Outcome): Promise<Outcome> => {
    for (const step of outside.toReversed()) {
      if (outcome.kind !== 'ack') outcome = await step.afterFailure!(held, outcome);
    }
    return outcome;
  };
  return (held, ended) => {
    if (held.deliveryCount > 1) return throughAll(held, ended);
    scheduler.schedule(held, inside, (ending) => {
      if (ending.kind === 'ack' || ending.kind === 'fault') ended(ending);
      else whenEnded(runFailureSteps(held, ending), ended);
    });
  };
}
