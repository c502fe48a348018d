import type { ConsumerState, StreamState } from '../../broker/broker.js';
import type { DeadLetterReason } from '../../core/delivery/delivery.js';
import { corruptLayoutProblem, findLayout, partitionConsumer } from './layout.js';
import type { KeyLoad, Load } from './leases/load-meter.js';
import { cutOffProblem, heldBackWarning, problemsOfCopy } from './copy/problems.js';
import { inspectCopy } from './copy/inspect.js';
import { tableKey } from './keys/order-store.js';
import { orderStream } from '../../core/topology/names.js';
import { storedAtOf } from '../../core/topology/stream-time.js';
import type { KindStatus, Located } from '../../core/runtime/consumer-kind.js';
import type { Findings } from '../../core/runtime/feature.js';
import type { OrderingContext } from './context.js';

/** The state of an ordered handler. */
export interface OrderedStatus {
  /** The partitions, by number. `owner` is `<host>-<pid>-<random>`, or `null` during a handover. */
  partitions: (Load & { partition: number; owner: string | null; lag: number; unsettled: number })[];
  /** Each worker's ten busiest keys, busiest first. */
  hotKeys: KeyLoad[];
  /** How many keys have a backlog that continues by itself: after a retry, a missing version or a redrive. */
  waitingKeys: number;
  /** The parked keys, which wait for an operator. Only the first 1,000 are listed. */
  parkedKeys: { key: string; partition: number; reason: DeadLetterReason; error: string; parkedAt: Date }[];
}

const MAX_PARKED_KEYS_SHOWN = 1000;

/** @internal Returns what keeps messages from reaching the partition stream, each with its fix. */
export async function copyFindings(context: OrderingContext, located: Located, stallAfter: number): Promise<Findings> {
  const copy = await copyOf(context, located.consumer, located.states);
  if (!copy) return { problems: [], warnings: [] };
  if (!findLayout(copy.config)) return { problems: [corruptLayoutProblem(copy.config)], warnings: [] };
  const found = await inspectCopy(context, copy);
  const warning = found && heldBackWarning(found, stallAfter);
  return { problems: problemsOfCopy(copy, found, stallAfter), warnings: warning ? [warning] : [] };
}

/** Returns `undefined` for a handler with `copy: false`, whose consumer is on the user's stream. */
async function copyOf(
  { broker, settings }: OrderingContext,
  consumer: string,
  states: readonly ConsumerState[],
): Promise<StreamState | undefined> {
  const name = orderStream(settings.service, consumer);
  return states[0]?.stream === name ? broker.stream(name) : undefined;
}

/** @internal */
export async function readOrdered(
  context: OrderingContext,
  { consumer, states }: Located,
  stallAfter: number,
): Promise<KindStatus & { fields: { ordered: OrderedStatus } }> {
  const [copy, entry] = await Promise.all([
    copyOf(context, consumer, states),
    context.order.tables.get(tableKey(consumer)),
  ]);
  const layout = copy && findLayout(copy.config);
  const count = layout?.partitions ?? states.length;
  const table = entry?.value?.partitions.length === count ? entry.value : undefined;
  const partitions = Array.from({ length: count }, (_, partition) => {
    const { owner = null, rate = 0, busy = 0 } = table?.partitions[partition] ?? {};
    const { lag = 0, unsettled = 0 } =
      states.find(({ name }) => name === (copy ? partitionConsumer(consumer, partition) : consumer)) ?? {};
    return { partition, owner, lag, unsettled, rate, busy };
  });
  const hotKeys = Object.values(table?.workers ?? {})
    .flatMap((worker) => worker.hotKeys)
    .sort((a, b) => b.busy - a.busy);
  const { parkedKeys, waitingKeys } = await readBlockedKeys(context, consumer);
  const found = copy && layout && (await inspectCopy(context, copy));
  const ofCopy = copy && layout ? problemsOfCopy(copy, found, stallAfter) : [];
  const problems = [
    copy && !layout && corruptLayoutProblem(copy.config),
    ...ofCopy,
    found && ofCopy.length === 0 && cutOffProblem(found),
    parkedKeys.length === MAX_PARKED_KEYS_SHOWN &&
      `At least ${MAX_PARKED_KEYS_SHOWN} keys are parked. Redrive or discard them.`,
  ];
  return {
    upstream: found?.uncopied ?? 0,
    upstreamSince: found?.waiting && storedAtOf(found.waiting),
    problems: problems.filter((problem) => typeof problem === 'string'),
    fields: { ordered: { partitions, hotKeys, waitingKeys, parkedKeys } },
  };
}

async function readBlockedKeys(
  { order }: OrderingContext,
  consumer: string,
): Promise<Pick<OrderedStatus, 'parkedKeys' | 'waitingKeys'>> {
  const parkedKeys: OrderedStatus['parkedKeys'] = [];
  let waitingKeys = 0;
  for await (const { key, partition, failure } of order.allBlockedKeys(consumer)) {
    if (!failure) waitingKeys++;
    else
      parkedKeys.push({
        key,
        partition,
        reason: failure.reason,
        error: failure.error.message,
        parkedAt: new Date(failure.failedAt),
      });
    if (parkedKeys.length === MAX_PARKED_KEYS_SHOWN) break;
  }
  return { parkedKeys, waitingKeys };
}
