import type { Broker } from '../../broker/broker.js';
import type { Needs } from './needs.js';

/** A busy consumer has this many pulls open, and each is a subscription. It can work with one. */
const PULLS_WHEN_BUSY = 4;

/** Checks that the connection's `max_subscriptions` leaves room for a process that runs all handlers alone. */
export async function checkSubscriptions(
  broker: Broker,
  { consumers, grants }: Needs,
): Promise<{ problems: string[]; warnings: string[] }> {
  const pulled = consumers.filter(({ plan }) => plan !== undefined);
  const signals = grants.filter(({ role }) => role === 'worker').flatMap(({ subscribe = [] }) => subscribe).length;
  const least = signals + pulled.filter(({ isOnDemand }) => !isOnDemand).length;
  const most = signals + pulled.length * PULLS_WHEN_BUSY;
  const spare = most > 0 ? await broker.core.spareSubscriptions(most) : 0;
  const fewer = pulled.find(({ howToReduce }) => howToReduce)?.howToReduce ?? 'move handlers to another connection';
  const text =
    `The handlers need ${least} more subscriptions, and up to ${most} when they are busy, but \`max_subscriptions\` ` +
    `leaves ${spare}. Raise that limit, or ${fewer}.`;
  return { problems: spare < least ? [text] : [], warnings: spare >= least && spare < most ? [text] : [] };
}
