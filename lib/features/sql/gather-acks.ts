import type { Timings } from '../../core/config/timings.js';
import type { Step } from '../../core/delivery/pipeline.js';

const GATHER_FOR = 10;

/**
 * Holds acks back for a moment, so that many share one write and one confirmation. Transactions end one by one, and would
 * otherwise pay a round trip each. It is only for work that a redelivery cannot repeat.
 */
export function gatherAcks(timings: Timings): Step {
  let gathering: Promise<unknown> | undefined;
  return {
    async intercept(_, next) {
      const outcome = await next();
      if (outcome.kind === 'ack') await (gathering ??= timings.pause(GATHER_FOR).then(() => (gathering = undefined)));
      return outcome;
    },
  };
}
