import type { ConsumerState } from '../broker/broker.js';
import type { DeadLetterReason } from '../delivery/delivery.js';
import { layoutOf, partitionConsumer } from '../ordering/layout.js';
import type { KeyLoad, Load } from '../ordering/load-meter.js';
import { sourcingProblem } from '../runtime/ordered/housekeeping.js';
import { MAX_BLOCKED_KEYS } from '../runtime/ordered/partition.js';
import { stallProblem } from '../runtime/ordered/stalled-copy.js';
import type { Services } from '../runtime/services.js';
import { tableKey } from '../storage/order-store.js';
import type { Located } from './consumers.js';

/** The state of an ordered handler. */
export interface OrderedStatus {
  /** By partition number. An owner is `<host>-<pid>-<random>`, and is `null` between two owners. */
  partitions: (Load & { partition: number; owner: string | null; lag: number; unsettled: number })[];
  /** Each worker's ten busiest keys, busiest first. */
  hotKeys: KeyLoad[];
  /** How many keys have a backlog that goes on by itself, after a retry, a missing version or a redrive. */
  waitingKeys: number;
  /** The keys that wait for an operator: the first thousand. */
  parkedKeys: { key: string; partition: number; reason: DeadLetterReason; error: string; parkedAt: Date }[];
}

const MAX_PARKED_KEYS_SHOWN = 1000;

const DEFAULT_STALL_AFTER = 30_000;

/** @internal Returns what keeps an ordered handler's messages from its partition stream, each with its fix. */
export async function copyProblems(
  { broker }: Services,
  { kind, states }: Located,
  _stallAfter: number,
): Promise<string[]> {
  const copy = kind === 'ordered' && states[0] && (await broker.stream(states[0].stream));
  const problem = copy && (await sourcingProblem(broker, copy));
  return problem ? [problem] : [];
}

/**
 * @internal `uncopied` counts the messages that have not reached the handler's consumers yet, and `uncopiedSince` is
 * when the oldest of them was stored, in milliseconds by the server's clock.
 */
export async function readOrdered(
  services: Services,
  consumer: string,
  states: readonly ConsumerState[],
  _stallAfter = DEFAULT_STALL_AFTER,
): Promise<{ ordered: OrderedStatus; problems: string[]; uncopied: number; uncopiedSince: number | undefined }> {
  const { broker, order } = services;
  const [copy, entry] = await Promise.all([broker.stream(states[0]!.stream), order.tables.get(tableKey(consumer))]);
  const count = copy ? layoutOf(copy.config).partitions : 0;
  const table = entry?.value?.layout === copy?.created ? entry?.value : undefined;
  const partitions = Array.from({ length: count }, (_, partition) => {
    const { owner = null, rate = 0, busy = 0 } = table?.partitions[partition] ?? {};
    const { lag = 0, unsettled = 0 } =
      states.find((state) => state.name === partitionConsumer(consumer, partition)) ?? {};
    return { partition, owner, lag, unsettled, rate, busy };
  });
  const hotKeys = Object.values(table?.workers ?? {})
    .flatMap((worker) => worker.hotKeys)
    .sort((a, b) => b.busy - a.busy);
  const { parkedKeys, waitingKeys } = await readBlockedKeys(services, consumer);
  const problems = [
    copy && ((await sourcingProblem(broker, copy)) ?? (await stallProblem(broker, copy))),
    parkedKeys.length === MAX_PARKED_KEYS_SHOWN &&
      `At least ${MAX_PARKED_KEYS_SHOWN} keys are parked, and a partition stops at ${MAX_BLOCKED_KEYS}. Redrive or discard them.`,
  ];
  return {
    uncopied: copy?.sourceLag ?? 0,
    uncopiedSince: undefined,
    problems: problems.filter((problem) => typeof problem === 'string'),
    ordered: { partitions, hotKeys, waitingKeys, parkedKeys },
  };
}

async function readBlockedKeys(
  { order }: Services,
  consumer: string,
): Promise<Pick<OrderedStatus, 'parkedKeys' | 'waitingKeys'>> {
  const parkedKeys: OrderedStatus['parkedKeys'] = [];
  let waitingKeys = 0;
  for await (const { key, partition, failure } of order.allMarks(consumer)) {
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
