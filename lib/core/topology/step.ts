import { BrokerError, failedWith } from '../../broker/broker.js';
import { JetStreamConfigurationError } from '../errors.js';
import { type Clock, pauseAfter, sleep } from '../../util/clock.js';

/** A cluster that is electing a leader gets this long before start-up fails. */
const PATIENCE = 15_000;

/**
 * Runs one repeatable step of start-up. It is tried again while the server is unavailable, and any other failure of
 * the server becomes an error that says what was being set up.
 */
export async function setUp<T>(clock: Clock, what: string, step: () => Promise<T>): Promise<T> {
  const deadline = clock.now() + PATIENCE;
  for (let failures = 1; ; failures++) {
    try {
      return await step();
    } catch (error) {
      if (!(error instanceof BrokerError)) throw error;
      if (!failedWith(error, 'unavailable') || clock.now() > deadline) {
        throw new JetStreamConfigurationError(`${what}: ${error.message}.${fixFor(error)}`, { cause: error });
      }
      await sleep(clock, pauseAfter(failures));
    }
  }
}

/** For a stream that was just made or found. A cluster's server that has yet to make its replica says that there is none. */
export function notThereYet(stream: string): BrokerError {
  return new BrokerError('unavailable', `the stream ${stream} was deleted during start-up, or is still being made`);
}

function fixFor({ failure }: BrokerError): string {
  if (failure === 'denied') return ' Grant it; docs/options.md lists the permissions needed.';
  if (failure === 'no-responders')
    return ' JetStream seems to be off: start nats-server with -js, and enable it for the account.';
  return '';
}
