import { ApiCode, BrokerError, failedWith, isUnplaceable } from '../../broker/broker.js';
import { JetStreamConfigurationError, refuseIfAny } from '../errors.js';
import { fullClusterHint } from '../storage/pressure.js';
import type { Clock } from '../../util/clock.js';
import { messageOf } from '../../util/error-text.js';
import { mapBounded } from '../../util/map-bounded.js';
import { retryPaced, TRY_AGAIN } from '../../util/retry.js';

/** How long start-up retries while a server is unavailable, for example while a cluster elects a leader. */
const UNAVAILABLE_TIMEOUT = 15_000;
/** While a server reloads its configuration, nothing answers on an account's JetStream API for a moment. */
const RELOAD_TIME = 1000;
export const STEPS_AT_ONCE = 16;
const ELSEWHERE =
  'If JetStream is in another domain or account, check the `jetstream` option, and the leaf link or the imports; ' +
  'see docs/domains.md.';

/**
 * Runs one repeatable step of start-up, and retries it while a server that it needs is unavailable. Any other
 * failure of the server becomes an error that says what was being set up.
 */
export function setUp<T>(clock: Clock, what: string, step: () => Promise<T>): Promise<T> {
  const deadline = clock.now() + UNAVAILABLE_TIMEOUT;
  let unansweredSince: number | undefined;
  return retryPaced(clock, async () => {
    try {
      return await step();
    } catch (error) {
      if (!(error instanceof BrokerError)) throw error;
      // A cluster counts a server that has just connected as offline, until that server reports its storage.
      const isTemporary = failedWith(error, 'unavailable') || isUnplaceable(error, 'peer offline');
      if (isTemporary && clock.now() <= deadline) return TRY_AGAIN;
      if (failedWith(error, 'no-responders')) {
        unansweredSince ??= clock.now();
        if (clock.now() - unansweredSince < RELOAD_TIME) return TRY_AGAIN;
      }
      throw new JetStreamConfigurationError(`${what}: ${error.message}.${fixFor(error)}`, { cause: error });
    }
  });
}

/** Runs a `setUp` step for every handler, a few at a time. It fails with one error that names all their mistakes. */
export async function setUpEach<Item extends { readonly route: { readonly label: string } }, T>(
  clock: Clock,
  items: readonly Item[],
  step: (item: Item) => Promise<T>,
): Promise<T[]> {
  const settle = async (item: Item): Promise<PromiseSettledResult<T>> =>
    (await Promise.allSettled([setUp(clock, item.route.label, () => step(item))]))[0];
  const results = await mapBounded(items, settle, STEPS_AT_ONCE);
  refuseIfAny(results.flatMap((result) => (result.status === 'rejected' ? messageOf(result.reason) : [])));
  return results.map((result) => (result as PromiseFulfilledResult<T>).value);
}

/**
 * Returns a retryable error for a stream that was just created or found. In a cluster, a server reports a stream as
 * missing until it has created its replica.
 */
export function notThereYet(stream: string): BrokerError {
  return new BrokerError('unavailable', `the stream ${stream} was deleted during start-up, or is still being created`);
}

function fixFor(error: BrokerError): string {
  const { failure } = error;
  if (failure === 'denied')
    return ' Grant it; `nest-jetstream manifest --format permissions` prints all that are needed.';
  if (failure === 'no-responders')
    return ` JetStream seems to be off: start nats-server with -js, and enable it for the account. ${ELSEWHERE}`;
  if (failedWith(error, ApiCode.notEnabledForAccount)) return ` ${ELSEWHERE}`;
  if (failedWith(error, ApiCode.subjectsOverlap))
    return ' A subject can be in only one stream. `nats stream ls --subject <subject>` names the one that has it.';
  return fullClusterHint(error);
}
