import { partitionConsumer } from './layout.js';
import { inspectCopy } from './copy/inspect.js';
import { orderStream } from '../../core/topology/names.js';
import { storedAtOf } from '../../core/topology/stream-time.js';
import type { Lag } from '../../core/runtime/consumer-kind.js';
import type { OrderingContext } from './context.js';

/**
 * Returns the total lag of a handler that has a partition stream. Returns `undefined` while a consumer is missing,
 * because a partial sum would look like progress.
 */
export async function readCopyLag(
  context: OrderingContext,
  consumer: string,
  partitions: number,
): Promise<Lag | undefined> {
  const { broker, settings } = context;
  const name = orderStream(settings.service, consumer);
  const [copy, states] = await Promise.all([broker.stream(name), broker.consumers(name, () => false)]);
  if (!copy) return undefined;
  const { uncopied = 0, waiting } = (await inspectCopy(context, copy)) ?? {};
  const total = { lag: uncopied, unsettled: 0, upstreamSince: waiting && storedAtOf(waiting) };
  for (let partition = 0; partition < partitions; partition++) {
    const state = states.find((each) => each.name === partitionConsumer(consumer, partition));
    if (!state) return undefined;
    total.lag += state.lag;
    total.unsettled += state.unsettled;
  }
  return total;
}
