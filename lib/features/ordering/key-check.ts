import type { Outcome } from '../../core/delivery/delivery.js';
import type { HeldMessage } from '../../core/delivery/held-message.js';
import type { Effort } from '../../core/progress/effort.js';
import { BackoffInterceptor } from '../../core/retries/backoff.js';
import { finishesWithin, sleep } from '../../util/clock.js';
import { formatDuration, toMillis } from '../../util/duration.js';
import { toError } from '../../util/error-text.js';
import { withoutPasswords } from '../../util/text.js';
import type { OrderingContext } from './context.js';
import type { OrderedRoute } from './options.js';

const DEFAULT_TIMEOUT = '30s';

/**
 * Checks a message against its contract, for a key function. A schema that throws or hangs is retried in place like a
 * handler. The message's key is not known yet, so all later messages wait for it.
 */
export class KeyCheck {
  /** The message whose schema is running. It counts as a running job, so that a long wait is reported. */
  running: HeldMessage | undefined;
  private readonly backoff: BackoffInterceptor;
  private stopWaiting = (): void => {};

  constructor(
    private readonly context: OrderingContext,
    private readonly route: OrderedRoute,
    private readonly effort: Pick<Effort, 'failed'>,
    private readonly stopping: AbortSignal,
  ) {
    const { attempts, backoff } = route.options.retry ?? {};
    this.backoff = new BackoffInterceptor({ attempts, backoff, onError: context.notifier.reporter('hook') });
    stopping.addEventListener('abort', () => this.stopWaiting());
  }

  /**
   * Returns the view that has passed, or why the message is given up. Returns `undefined` if the partition has stopped.
   */
  async run(view: () => HeldMessage): Promise<HeldMessage | (Outcome & { kind: 'terminate' }) | undefined> {
    const { context, route, stopping } = this;
    for (let attempt = 1; !stopping.aborted; attempt++) {
      const held = view();
      held.attempt = attempt;
      const error = await this.check(held);
      if (stopping.aborted) break;
      if (!error) return held;
      const outcome = this.backoff.decide(held, error);
      if (outcome.kind === 'terminate') return outcome;
      this.effort.failed(
        `The schema of ${held.subject} fails, and all keys wait for it: ${withoutPasswords(error.message)}`,
      );
      context.workers.reportOutcome(route, held, outcome);
      if (outcome.kind === 'retry') await sleep(context.clock, outcome.delay, stopping);
    }
    return undefined;
  }

  private async check(held: HeldMessage): Promise<Error | undefined> {
    const { clock } = this.context;
    const timeout = toMillis(this.route.options.timeout ?? DEFAULT_TIMEOUT);
    held.startedAt = clock.now();
    this.running = held;
    try {
      const ended = new Promise<void>((resolve, reject) => {
        this.stopWaiting = resolve;
        this.route.ordering.beforeKey!(held).then(resolve, reject);
      });
      if (await finishesWithin(clock, timeout, ended)) return undefined;
      return new Error(`The schema did not answer within ${formatDuration(timeout)}`);
    } catch (error) {
      return toError(error);
    } finally {
      this.running = undefined;
    }
  }
}
