import type { Broker, ConsumerState, NewStream, StreamState } from '../../../broker/broker.js';
import { SERVICE_METADATA } from '../../../core/topology/names.js';
import { type Link, linksOf } from '../../sourcing/link.js';
import { problemsOf } from '../../sourcing/problems.js';
import { provisionLinks } from '../../sourcing/provision.js';
import { LONG_WAIT, SHORT_WAIT, inspectSource } from '../../sourcing/inspect.js';
import { reconcileSource } from '../../sourcing/reconcile.js';
import type { OrderingContext } from '../context.js';

// A partition stream has one source. It names a consumer only if its origin is a work-queue or interest stream.

/** Calls `create`, and sets up the partition stream's sourcing consumer if it needs one. */
export async function provisionOrderedSource(
  context: OrderingContext,
  label: string,
  config: NewStream,
  create: () => Promise<void>,
): Promise<void> {
  const link = linkOf(context.broker, config);
  await (link.wanted ? provisionLinks(context, label, [link], create) : create());
}

export async function reconcileOrderedSource(context: OrderingContext, { config }: StreamState): Promise<void> {
  const link = linkOf(context.broker, config);
  if (link.wanted) await reconcileSource(context, await inspectSource(context, link, LONG_WAIT), false);
}

/** Returns the sourcing consumer, if the partition stream needs one and has it, and that consumer's problems. */
export async function inspectOrderedSource(
  context: OrderingContext,
  { config }: StreamState,
): Promise<{ consumer: ConsumerState | undefined; problems: string[] }> {
  const link = linkOf(context.broker, config);
  const found = link.wanted && (await inspectSource(context, link, SHORT_WAIT));
  return { consumer: found?.consumer, problems: found ? problemsOf(found) : [] };
}

export function linkOf(broker: Broker, config: NewStream): Link {
  return linksOf(broker, config.metadata![SERVICE_METADATA]!, config)[0]!;
}
