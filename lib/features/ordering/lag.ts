import type { ConsumerState } from '../../broker/broker.js';
import { partitionConsumer } from './layout.js';
import { inspectCopy } from './copy/inspect.js';
import type { Route } from '../../core/runtime/route.js';
import type { Services } from '../../core/runtime/services.js';
import type { ConsumerRecord } from '../../core/storage/control-store.js';
import { orderStream } from '../../core/topology/names.js';
import { storedAtOf } from '../../core/topology/stream-time.js';

export interface Lag extends Pick<ConsumerState, 'lag' | 'unsettled'> {
  /** When the oldest message that an ordered handler's copy still lacks was stored, in milliseconds. */
  uncopiedSince?: number | undefined;
}

/** Gives nothing while a consumer is missing, as a partial sum would pass for progress. */
export async function readLag(
  services: Services,
  { stream, instance }: ConsumerRecord,
  { consumer, ordering }: Route,
): Promise<Lag | undefined> {
  const { broker, settings } = services;
  if (!ordering?.copy) return broker.consumer(stream, instance ?? consumer);
  const name = orderStream(settings.service, consumer);
  const [copy, states] = await Promise.all([broker.stream(name), broker.consumers(name)]);
  if (!copy) return undefined;
  const { uncopied = 0, waiting } = (await inspectCopy(services, copy)) ?? {};
  const total = { lag: uncopied, unsettled: 0, uncopiedSince: waiting && storedAtOf(waiting) };
  for (let partition = 0; partition < ordering.partitions; partition++) {
    const state = states.find((each) => each.name === partitionConsumer(consumer, partition));
    if (!state) return undefined;
    total.lag += state.lag;
    total.unsettled += state.unsettled;
  }
  return total;
}
