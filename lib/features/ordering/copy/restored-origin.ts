import type { StreamState } from '../../../broker/broker.js';
import type { Route } from '../../../core/runtime/route.js';
import { sequenceAt } from '../../../core/topology/stream-time.js';
import type { OrderingContext } from '../context.js';
import { checkpointAt } from './record.js';

/**
 * Reports that the server has started to copy a restored origin again, as 2.15 does. A restored stream has messages that
 * are older than itself, and the partition stream shows the origin's sequences going back after the restore.
 */
export async function reportRestoredOrigin(
  { broker, notifier }: OrderingContext,
  { label, consumer }: Route,
  copy: StreamState,
  origin: StreamState,
): Promise<void> {
  const restoredAt = Date.parse(origin.created);
  if ((origin.firstStoredAt ?? Infinity) >= restoredAt || (copy.firstStoredAt ?? Infinity) >= restoredAt) return;
  const boundary = await sequenceAt(broker, copy, restoredAt);
  const [before, after] = await Promise.all([boundary - 1, boundary].map((each) => checkpointAt(broker, copy, each)));
  if (!before || !after || after.originSequence > before.originSequence) return;
  const text =
    `${label}: stream ${origin.config.name} was restored, and the server copies all of it again, so the handler runs its ` +
    `messages up to sequence ${before.originSequence} again. To avoid that, stop the service, run ` +
    `\`nats stream rm ${copy.config.name}\`, and set \`startAt\`, as docs/backup.md describes.`;
  notifier.report(new Error(text), { source: 'ordering', consumer });
}
