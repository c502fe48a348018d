import type { Broker } from '../../broker/broker.js';
import { MAX_OPEN_PULLS } from '../../broker/limits.js';
import { clamp } from '../../util/duration.js';
import { findDifferences } from './differences.js';
import type { Needs } from './needs.js';

/** For the replies to the application's requests, and for a temporary consumer. */
const OCCASIONAL_SUBSCRIPTIONS = 2;

/**
 * Fits a process that runs all handlers alone into the connection's `max_subscriptions`. Each open pull is a
 * subscription, and a consumer can work with one.
 */
export async function fitSubscriptions(
  broker: Broker,
  needs: Needs,
): Promise<{ problems: string[]; warnings: string[] }> {
  const { consumers, grants } = needs;
  const pulled = consumers.filter(({ plan }) => plan !== undefined);
  if (pulled.length === 0) return { problems: [], warnings: [] };
  const others = grants.filter(({ role }) => role === 'worker').flatMap(({ subscribe = [] }) => subscribe).length;
  const spare = await broker.core.spareSubscriptions(
    others + OCCASIONAL_SUBSCRIPTIONS + pulled.length * MAX_OPEN_PULLS,
  );
  broker.limits.limitOpenPulls(
    clamp(Math.floor((spare - others - OCCASIONAL_SUBSCRIPTIONS) / pulled.length), 1, MAX_OPEN_PULLS),
  );

  const atStart = others + pulled.filter(({ isOnDemand }) => !isOnDemand).length;
  const inAll = others + pulled.length;
  const fewer = pulled.find(({ howToReduce }) => howToReduce)?.howToReduce ?? 'move handlers to another connection';
  const text =
    `The handlers need ${atStart} more subscriptions, and ${inAll} with their redrives, but \`max_subscriptions\` ` +
    `leaves ${spare}. Raise that limit, or ${fewer}.`;
  if (spare < atStart && !(await hasRunBefore(broker, needs))) return { problems: [text], warnings: [] };
  return { problems: [], warnings: spare < inAll ? [text] : [] };
}

/** The first release started such a service, and its instances can still share the partitions between them. */
async function hasRunBefore(broker: Broker, { streams, consumers, grants }: Needs): Promise<boolean> {
  if (!broker.mayProvision) return false;
  const atStart = {
    streams: streams.filter(({ isOnDemand, isDeclared }) => !isOnDemand && !isDeclared),
    consumers: consumers.filter(({ isOnDemand }) => !isOnDemand),
    grants,
  };
  return (await findDifferences(broker, atStart)).every(({ state }) => state !== 'missing');
}
