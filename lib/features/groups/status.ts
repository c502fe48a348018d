import type { KindStatus, Located } from '../../core/runtime/consumer-kind.js';
import { storedAtOf } from '../../core/topology/stream-time.js';
import { formatDuration } from '../../util/duration.js';
import { show } from '../../util/text.js';
import type { OrderingContext } from '../ordering/context.js';
import { backlogAddress, backlogFilter, type BacklogHead, tableKey } from '../ordering/keys/order-store.js';
import { type OrderedStatus, readOrdered } from '../ordering/status.js';

/** The state of a handler with `group`. `partitions` and `hotKeys` are as for an ordered handler. */
export interface GroupStatus extends Pick<OrderedStatus, 'partitions' | 'hotKeys'> {
  /** How many messages wait in the groups' backlogs, for a limit, their turn or a retry. `lag` includes them. */
  backlog: number;
  /** How many groups have a backlog. */
  waitingGroups: number;
  /** The 20 groups that have had a backlog for the longest time, the largest backlog first. */
  backlogs: { key: string; messages: number }[];
}

const BACKLOGS_SHOWN = 20;

type BacklogEntry = { readonly head: BacklogHead; readonly entry: number };

/** @internal Returns how many messages wait in the handler's backlogs, the first of them, and when that was published. */
export async function readBacklog(
  { order: { backlogs } }: OrderingContext,
  consumer: string,
): Promise<{ messages: number; since: number; first?: BacklogEntry }> {
  const filter = backlogFilter(consumer);
  const first = await backlogs.after(filter, 0);
  if (!first) return { messages: 0, since: Infinity };
  return { messages: (await backlogs.countAddresses(filter)) ?? 1, since: storedAtOf(first.head), first };
}

/** @internal */
export async function readGroups(
  context: OrderingContext,
  located: Located,
  stallAfter: number,
): Promise<KindStatus & { fields: { groups: GroupStatus } }> {
  const { consumer } = located;
  const [ordered, backlog, backlogs] = await Promise.all([
    readOrdered(context, located, stallAfter),
    readBacklog(context, consumer),
    readOldestBacklogs(context, consumer),
  ]);
  const { partitions, hotKeys, waitingKeys } = ordered.fields.ordered;
  const isAbandoned = backlog.messages > 0 && (await hasNoWorker(context, located, stallAfter));
  const abandoned = `${backlog.messages} message(s) wait in its groups' backlogs, and no worker has run for ${formatDuration(stallAfter)}`;
  const stranded = backlog.first ? await findStranded(context, consumer, backlog.first) : [];
  return {
    upstream: ordered.upstream + backlog.messages,
    upstreamSince: backlog.messages > 0 ? backlog.since : ordered.upstreamSince,
    problems: [
      ...ordered.problems,
      ...stranded,
      ...(isAbandoned ? [`Consumer ${consumer} is stalled: ${abandoned}.`] : []),
    ],
    fields: { groups: { partitions, hotKeys, backlog: backlog.messages, waitingGroups: waitingKeys, backlogs } },
  };
}

async function readOldestBacklogs({ order }: OrderingContext, consumer: string): Promise<GroupStatus['backlogs']> {
  const found: GroupStatus['backlogs'] = [];
  for await (const record of order.allBlockedKeys(consumer)) {
    const messages = await order.backlogs.countAddresses(backlogAddress(record, '*'));
    if (found.push({ key: record.key, messages: messages ?? 1 }) === BACKLOGS_SHOWN) break;
  }
  return found.filter(({ messages }) => messages > 0).sort((a, b) => b.messages - a.messages);
}

/** Returns a problem if the oldest backlog has no record, as after the loss of the bucket. No worker then finds it. */
async function findStranded({ order }: OrderingContext, consumer: string, first: BacklogEntry): Promise<string[]> {
  const address = backlogAddress(first.head, first.head.order);
  // The entry is read again, because its group may have finished and removed its record meanwhile.
  if ((await order.blockedKeyAt(address)) || !(await order.backlogs.at(address, first.entry))) return [];
  return [
    `No worker of ${consumer} reads the backlog of the group ${show(first.head.key)}, because its record in ` +
      `${order.stream.name} is lost. Its messages run when another message of the group fails or has to wait.`,
  ];
}

/** The consumers cannot show that a backlog has no worker, so the heartbeats in the lease table are read. */
async function hasNoWorker(
  { order }: OrderingContext,
  { consumer, states }: Located,
  stallAfter: number,
): Promise<boolean> {
  const { now, paused } = states[0]!;
  const { writtenAt = 0, value } = (await order.tables.get(tableKey(consumer))) ?? {};
  // A worker that is listed may be between two heartbeats, until its lease has expired.
  const lease = Math.max(0, ...Object.values(value?.workers ?? {}).map((worker) => worker.lease));
  return !paused && now - writtenAt >= Math.max(stallAfter, lease);
}
