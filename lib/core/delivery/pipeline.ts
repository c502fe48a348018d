import type { Outcome } from './delivery.js';
import type { HeldMessage } from './held-message.js';

export type Failure = Exclude<Outcome, { kind: 'ack' }>;

/** A `DeliveryInterceptor`, or one of the transport's own that needs more than `Delivery` shows. */
export interface Step {
  intercept(held: HeldMessage, next: () => Promise<Outcome>): Promise<Outcome>;
  /** If it says no, the message goes past the step. */
  appliesTo?(held: HeldMessage): boolean;
  /** Set if the step does nothing for a first delivery unless that fails, and then does this. */
  afterFailure?(held: HeldMessage, outcome: Failure): Outcome | Promise<Outcome>;
}

export type Pipeline = (held: HeldMessage) => Promise<Outcome>;

/** The first step is the outermost. */
export function compose(steps: readonly Step[], innermost: Pipeline): Pipeline {
  return steps.reduceRight<Pipeline>((rest, step) => {
    const through: Pipeline = (held) => step.intercept(held, () => rest(held));
    return step.appliesTo ? (held) => (step.appliesTo!(held) ? through(held) : rest(held)) : through;
  }, innermost);
}

/** An outcome, or the failure of the pipeline itself, which no outcome covers. */
export type Ending = Outcome | { readonly kind: 'fault'; readonly error: unknown };

export function whenEnded(outcome: Promise<Outcome>, ended: (ending: Ending) => void): void {
  outcome.then(ended, (error: unknown) => ended({ kind: 'fault', error }));
}
