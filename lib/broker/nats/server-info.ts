import type { NatsConnection, ServerInfo } from '@nats-io/transport-node';
import { finishesWithin, systemClock } from '../../util/clock.js';

const ACCOUNT_INFO_TIMEOUT = 2000;

/** What a server says about itself and the connection. The client's type leaves out these two fields. */
export type Info = ServerInfo & { readonly domain?: string; readonly remote_account?: string };

/**
 * Resolves once the client has the INFO for its account. The first INFO has only the server's own `max_payload`. The
 * account's or the user's follows the first PONG, so it has arrived after one more round trip.
 */
export async function awaitAccountInfo(nats: NatsConnection): Promise<void> {
  // The flush fails only if the connection is lost, which the client's status reports.
  await finishesWithin(systemClock, ACCOUNT_INFO_TIMEOUT, Promise.allSettled([nats.flush()]));
}
