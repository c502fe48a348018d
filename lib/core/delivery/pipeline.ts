import type { Outcome } from './delivery.js';
import type { HeldMessage } from './held-message.js';
import { MessageState } from './message-state.js';

export type Failure = Exclude<Outcome, { kind: 'ack' }>;

/** A `DeliveryInterceptor`, or an internal step that needs more of a message than `Delivery` has. */
export interface Step {
  intercept(held: HeldMessage, next: () => Promise<Outcome>): Promise<Outcome>;
  /** Returns false if the message should skip this step. */
  appliesTo?(held: HeldMessage): boolean;
  /** Handles the failure of a first delivery. Only a step that does nothing else for a first delivery has it. */
  afterFailure?(held: HeldMessage, outcome: Failure): Outcome | Promise<Outcome>;
}

/** Set by a step that may change its mind. An inner step that makes the message wait asks it before each call. */
export const MAY_START = new MessageState<() => boolean>('may-start');

export type Pipeline = (held: HeldMessage) => Promise<Outcome>;

/** Chains the steps into a pipeline. The first step is the outermost. */
export function compose(steps: readonly Step[], innermost: Pipeline): Pipeline {
  return steps.reduceRight<Pipeline>((rest, step) => {
    const through: Pipeline = (held) => step.intercept(held, () => rest(held));
    return step.appliesTo ? (held) => (step.appliesTo!(held) ? through(held) : rest(held)) : through;
  }, innermost);
}

/** The result of a pipeline: an outcome, or a fault if the pipeline itself failed. */
export type Ending = Outcome | { readonly kind: 'fault'; readonly error: unknown };

export function whenEnded(outcome: Promise<Outcome>, ended: (ending: Ending) => void): void {
  outcome.then(ended, (error: unknown) => ended({ kind: 'fault', error }));
}
