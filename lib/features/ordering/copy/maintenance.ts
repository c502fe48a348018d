import type { StreamState } from '../../../broker/broker.js';
import { type Layout, layoutChange, layoutOf } from '../layout.js';
import { reconcileOrderedSource } from './source.js';
import { DEFAULT_COPY_STALL } from '../../sourcing/stall.js';
import { orderStream } from '../../../core/topology/names.js';
import { createStreamIfMissing } from '../../../core/topology/streams.js';
import { messageOf } from '../../../util/error-text.js';
import { auditCopy } from './audit.js';
import { cutOffProblem, problemsOfCopy } from './problems.js';
import { inspectCopy } from './inspect.js';
import { purgeSettled } from './purge.js';
import type { OrderingContext } from '../context.js';

/**
 * Checks the partition stream against its origin, and purges the messages that every partition has settled. Returns the
 * problems that it finds.
 */
export async function runMaintenance(
  context: OrderingContext,
  layout: Layout,
  restartCopy: (copy: StreamState) => void,
): Promise<string[]> {
  const { broker, settings } = context;
  const name = orderStream(settings.service, layout.consumer);
  const copy = await broker.stream(name);
  if (!copy) return [`The partition stream ${name} was deleted. Restart the service with \`startAt\` set.`];
  if (layoutChange(layoutOf(copy.config), layout)) {
    return [`The partition stream ${name} was recreated with another layout. Stop this version of the service.`];
  }
  // A failed check must not stop the purge, which frees storage.
  const problems = await checkCopy(context, copy, restartCopy).catch((error: unknown) => [
    `The partition stream could not be checked against ${layout.origin}: ${messageOf(error)}.`,
  ]);
  if (copy.messages > 1) await purgeSettled(broker, copy, layout.partitions);
  return problems;
}

async function checkCopy(
  context: OrderingContext,
  copy: StreamState,
  restartCopy: (copy: StreamState) => void,
): Promise<string[]> {
  const { broker, settings } = context;
  const declared = settings.streams.find((each) => each.name === layoutOf(copy.config).origin);
  if (declared) await createStreamIfMissing(broker, declared);
  await reconcileOrderedSource(context, copy);
  const found = await inspectCopy(context, copy);
  const problems = problemsOfCopy(copy, found, DEFAULT_COPY_STALL);
  if (!found) return problems;
  const cutOff = cutOffProblem(found);
  if (cutOff) restartCopy(copy);
  await auditCopy(context, found);
  return cutOff && problems.length === 0 ? [cutOff] : problems;
}
