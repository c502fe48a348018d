import type { Broker, ConsumerState, NewStream, StreamState } from '../../../broker/broker.js';
import { SERVICE_METADATA } from '../../../core/topology/names.js';
import { isNarrow } from '../../sourcing/consumer.js';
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
  runsHere: boolean,
): Promise<void> {
  // Only a worker that may provision can widen the window later.
  const link = { ...linkOf(context.broker, config), startsNarrow: runsHere && context.broker.mayProvision };
  await (link.wanted ? provisionLinks(context, label, [link], create) : create());
}

/** Repairs the sourcing consumer, if there is one, and widens its window once it has acked a message. */
export async function reconcileOrderedSource(context: OrderingContext, { config }: StreamState): Promise<void> {
  const link = { ...linkOf(context.broker, config), startsNarrow: context.broker.mayProvision };
  if (!link.wanted) return;
  const found = await inspectSource(context, link, LONG_WAIT);
  await reconcileSource(context, found, link.startsNarrow && found.consumer !== undefined && isNarrow(found.consumer));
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
