import { covers } from '../../util/subject.js';
import type { Context } from '../context.js';
import { later, type Outcome } from '../delivery/delivery.js';
import type { HeldMessage } from '../delivery/held-message.js';
import type { Step } from '../delivery/pipeline.js';
import { filtersOf } from '../topology/consumers.js';
import type { Route } from './route.js';
import type { Supervisor } from './supervisor.js';

/**
 * Stops messages that do not match the handler's subject. They can come from a bound consumer, or from one that a newer
 * deploy has changed.
 */
export function subjectCheck({ notifier }: Context, { pattern, label, options }: Route, supervisor: Supervisor): Step {
  const rejectMessage = async (held: HeldMessage): Promise<Outcome> => {
    const error = new Error(`The consumer delivered ${held.subject}, which ${label} does not handle`);
    const isForAnother = (): boolean =>
      filtersOf(supervisor.state.config).some((filter) => covers(filter, held.subject));
    if (!options.bind && !isForAnother()) await supervisor.reread();
    if (options.bind || !isForAnother()) throw error;
    notifier.reporter('consumer')(new Error(`${error.message}. It is left for a version that does.`), held);
    return later(held);
  };
  return { appliesTo: (held) => !pattern.matches(held.subject), intercept: rejectMessage };
}
