import type { Timings } from '../../core/config/timings.js';
import type { Step } from '../../core/delivery/pipeline.js';

const GATHER_FOR = 10;

/**
 * Delays acks briefly, so that many share one write and one confirmation. Transactions end one by one, and each would
 * otherwise need its own round trip. Use it only for work that a redelivery cannot repeat.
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
