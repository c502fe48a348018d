import type { Context } from '../../core/context.js';
import { DUPLICATE, HAND_BACK } from '../../core/delivery/delivery.js';
import type { Step } from '../../core/delivery/pipeline.js';
import { retryUntilSuccess } from '../../util/retry.js';

/**
 * Returns the step that drops a tick which the server has delivered again since. A frozen instance still receives
 * deliveries, and would run them when it wakes. `finished` is called once a tick's ack has arrived or failed.
 */
export function tickStep({ broker, clock, notifier, shutdown }: Context, finished: () => void): Step {
  const report = notifier.reporter('cron');
  return {
    async intercept(held, next) {
      const read = await retryUntilSuccess(
        clock,
        shutdown.draining,
        (cause) =>
          report(new Error(`A tick waits, as its consumer cannot be read: ${cause.message}.`, { cause }), held),
        () => broker.consumer(held.stream, held.consumer),
      );
      if (!read) return HAND_BACK;
      // The consumer has one tick at a time, so any later delivery is of this tick, or follows its ack.
      if ((read.value?.deliveries ?? 0) > held.message.deliverySequence) {
        // An ack or a hand-back would act on the later delivery, which may still be running.
        held.isSuperseded = true;
        return DUPLICATE;
      }
      held.whenConfirmed(finished);
      return next();
    },
  };
}
