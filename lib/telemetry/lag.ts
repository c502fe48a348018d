import type { ConsumerState } from '../broker/broker.js';
import { partitionConsumer } from '../ordering/layout.js';
import { surveyCopy } from '../runtime/ordered/copy-survey.js';
import type { Route } from '../runtime/route.js';
import type { Services } from '../runtime/services.js';
import type { ConsumerRecord } from '../storage/control-store.js';
import { orderStream } from '../topology/names.js';

export type Lag = Pick<ConsumerState, 'lag' | 'unsettled'>;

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
  const total = { lag: (await surveyCopy(services, copy))?.uncopied ?? 0, unsettled: 0 };
  for (let partition = 0; partition < ordering.partitions; partition++) {
    const state = states.find((each) => each.name === partitionConsumer(consumer, partition));
    if (!state) return undefined;
    total.lag += state.lag;
    total.unsettled += state.unsettled;
  }
  return total;
}
