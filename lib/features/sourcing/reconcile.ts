import type { ConsumerState, StreamState } from '../../broker/broker.js';
import { copiedUpTo, createConsumer, startingAfter, updateConsumer } from './consumer.js';
import { canFollow, mistakesOf, wasMadeAgain } from './problems.js';
import type { SourceRecord } from './records.js';
import type { SourceInspection } from './inspect.js';
import type { SourcingContext } from './context.js';

/**
 * Does what is safe to do for a source, and gives how it stands then. Any number of instances may do so at once.
 * `applyChanges` is for the first time only, or two versions of a service would undo each other for as long as both run.
 */
export async function reconcileSource(
  context: SourcingContext,
  found: SourceInspection,
  applyChanges: boolean,
): Promise<SourceInspection> {
  const { link, origin, copy, record } = found;
  if (!origin || mistakesOf(found).length > 0) return found;
  if (wasMadeAgain(found)) {
    const isNews = found.originChange === 'recreated' && !record!.isOriginNew && !canFollow(found);
    if (isNews) await context.sources.write(link, { ...record!, isOriginNew: true });
    return found;
  }
  let { consumer } = found;
  if (link.wanted && !consumer) {
    consumer = record ? await restore(context, found, origin) : await createConsumer(link, origin, link.wanted);
    if (!consumer) return found;
  } else if (consumer && applyChanges) consumer = await updateConsumer(link, origin, consumer);
  const hasTimes = record?.originCreated === origin.created && record.copyCreated === copy?.created;
  if (!copy || (hasTimes && consumer === found.consumer)) return { ...found, consumer };
  return { ...found, consumer, originChange: undefined, record: await remember(context, found, consumer) };
}

/** For a source whose copy and origin both exist. */
export async function remember(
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

/** Makes a lost consumer again, where that can neither lose nor double a message. */
async function restore(
  context: SourcingContext,
  found: SourceInspection,
  origin: StreamState,
): Promise<ConsumerState | undefined> {
  const { link, record } = found;
  const { retention } = origin.config;
  // An interest stream has dropped what came meanwhile, and going on would hide that gap.
  if (retention === 'interest') return undefined;
  if (!found.hasLetGo) return undefined;
  const place = retention === 'workqueue' ? 0 : await copiedUpTo(context.broker, found);
  if (place === undefined || !record?.consumer) return undefined;
  const consumer = await createConsumer(link, origin, startingAfter(record.consumer, origin, place));
  const text = `Stream ${link.stream}: The sourcing consumer ${consumer.name} on ${link.originLabel} was missing, and has been made again.`;
  context.notifier.report(new Error(text), { source: 'sourcing', consumer: consumer.name });
  return consumer;
}
