import type { ConsumerState, StreamState } from '../../broker/broker.js';
import { copiedUpTo, createConsumer, startingAfter, updateConsumer } from './consumer.js';
import { followsNewOrigin, mistakesOf, wasRecreated } from './problems.js';
import type { SourceRecord } from './records.js';
import type { SourceInspection } from './inspect.js';
import type { SourcingContext } from './context.js';

/**
 * Makes the repairs to a source that are safe, and returns its new state. Any number of instances may do this at once.
 * Set `applyChanges` only the first time, or two versions of a service would keep undoing each other's changes.
 */
export async function reconcileSource(
  context: SourcingContext,
  found: SourceInspection,
  applyChanges: boolean,
): Promise<SourceInspection> {
  const { link, origin, copy, record } = found;
  if (!origin || mistakesOf(found).length > 0) return found;
  if (wasRecreated(found)) {
    const shouldRecord = found.originChange === 'recreated' && !record!.isOriginNew && !followsNewOrigin(found);
    if (shouldRecord) await context.sources.write(link, { ...record!, isOriginNew: true });
    return found;
  }
  let { consumer } = found;
  if (link.wanted && !consumer) {
    consumer = record ? await restore(context, found, origin) : await createConsumer(link, origin, link.wanted);
    if (!consumer) return found;
  } else if (consumer && applyChanges) consumer = await updateConsumer(link, origin, consumer);
  const hasTimes = record?.originCreated === origin.created && record.copyCreated === copy?.created;
  if (!copy || (hasTimes && consumer === found.consumer)) return { ...found, consumer };
  return { ...found, consumer, originChange: undefined, record: await writeRecord(context, found, consumer) };
}

/** Records that the source is set up. Its copy and its origin must both exist. */
export async function writeRecord(
  { sources }: SourcingContext,
  { link, copy, origin }: SourceInspection,
  consumer: ConsumerState | undefined,
): Promise<SourceRecord> {
  const record: SourceRecord = {
    v: 1,
    copyCreated: copy!.created,
    originCreated: origin!.created,
    ...(link.wanted &&
      consumer && {
        consumer: { ...consumer.config, durable_name: consumer.name, pause_until: undefined },
        settledUpTo: consumer.settledUpTo,
      }),
  };
  await sources.write(link, record);
  return record;
}

/** Recreates a lost consumer, but only if that can neither lose nor duplicate a message. */
async function restore(
  context: SourcingContext,
  found: SourceInspection,
  origin: StreamState,
): Promise<ConsumerState | undefined> {
  const { link, record } = found;
  const { retention } = origin.config;
  // An interest stream has dropped the messages that arrived meanwhile, and continuing would hide that gap.
  if (retention === 'interest') return undefined;
  if (!found.hasStoppedListening) return undefined;
  const place = retention === 'workqueue' ? 0 : await copiedUpTo(context.broker, found);
  if (place === undefined || !record?.consumer) return undefined;
  const consumer = await createConsumer(link, origin, startingAfter(record.consumer, origin, place));
  const text = `Stream ${link.stream}: The sourcing consumer ${consumer.name} on ${link.originLabel} was missing, and has been recreated.`;
  context.notifier.report(new Error(text), { source: 'sourcing', consumer: consumer.name });
  return consumer;
}
