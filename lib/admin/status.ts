import type { ConsumerState, StreamState } from '../broker/broker.js';
import type { DeadLetterReason } from '../delivery/delivery.js';
import { layoutOf, partitionConsumer } from '../ordering/layout.js';
import type { KeyLoad, Load } from '../ordering/load-meter.js';
import type { DatabaseStatus } from '../runtime/database.js';
import { sourcingProblem } from '../runtime/ordered/housekeeping.js';
import { stallProblem } from '../runtime/ordered/stalled-copy.js';
import { MAX_BLOCKED_KEYS } from '../runtime/ordered/partition.js';
import type { Services } from '../runtime/services.js';
import { readSources, type SourceStatus } from '../sourcing/status.js';
import type { ConsumerRecord } from '../storage/control-store.js';
import { tableKey } from '../storage/order-store.js';
import { consumersOn, locate, type Located } from './consumers.js';

/** What `JetStreamAdmin.status()` gives. It has `inbox` and `outbox` where `JetStreamSqlModule` is registered. */
export interface ServiceStatus extends Partial<DatabaseStatus> {
  /** One for each handler, whether or not it runs in this process. */
  consumers: ConsumerStatus[];
  /** One for each source or mirror of the service's declared streams. */
  sources: SourceStatus[];
  /** The messages in the dead-letter stream. A letter over `max_payload` is several; parked keys' letters are none. */
  deadLetters: number;
  /** What is wrong with the service as a whole, each with its fix. */
  problems: string[];
}

/** The state of one handler's consumer. */
export interface ConsumerStatus {
  /** The consumer's name. */
  consumer: string;
  /** The user's stream that it reads. */
  stream: string;
  /** Messages that have not been delivered yet. */
  lag: number;
  /** Messages that were delivered and are not settled: running, queued, or waiting for a retry. */
  unsettled: number;
  /** Redriven letters that are not finished. */
  redriving: number;
  /** An operator has paused it. */
  paused: boolean;
  /** Messages wait, and no worker has any or asks for any: none runs, or a rate limit or `maxBacklog` holds them back. */
  idle: boolean;
  /** What keeps messages from flowing, each with its fix. */
  problems: string[];
  /** Only for an ordered handler. */
  ordered?: OrderedStatus;
}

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

/** @internal `own` are this process's handlers. Any other whose consumer is gone is taken to have been removed. */
export async function readStatus(services: Services, own: readonly ConsumerRecord[]): Promise<ServiceStatus> {
  const { broker, control, database, deadLetters, redrives } = services;
  const records = new Map([...(await control.allConsumers()), ...own].map((record) => [record.consumer, record]));
  const located = await Promise.all([...records.values()].map((record) => locate(services, record)));
  const present = located.filter(
    ({ consumer, states }) => states.length > 0 || own.some((each) => each.consumer === consumer),
  );
  const redriving = await consumersOn(broker, redrives.box.stream.name);
  const consumers = await Promise.all(present.map((each) => consumerStatus(services, each, redriving)));
  const letters = await broker.stream(deadLetters.box.stream.name);
  return {
    consumers: consumers.sort((a, b) => a.consumer.localeCompare(b.consumer)),
    sources: await readSources(services, await presentCopies(services)),
    deadLetters: letters?.messages ?? 0,
    problems: fullLetterProblems(letters),
    ...(await database?.status()),
  };
}

/** A copy that is gone, and that this process does not declare, is taken to have been retired. */
async function presentCopies({ broker, control, settings }: Services): Promise<string[]> {
  const copies: string[] = [];
  for (const name of await control.allCopies()) {
    if (settings.streams.some((each) => each.name === name) || (await broker.stream(name))) copies.push(name);
  }
  return copies;
}

/** @internal */
export function fullLetterProblems(letters: StreamState | undefined): string[] {
  if (!letters) return [];
  const { messages, bytes, config } = letters;
  // Full for a letter of the usual size.
  const isFull =
    (config.max_msgs > 0 && messages >= config.max_msgs) ||
    (config.max_bytes > 0 && bytes + bytes / messages > config.max_bytes);
  const fix = 'Redrive or discard some, or raise the limits in `deadLetters`.';
  return isFull ? [`The dead letters are at their limit, so messages that fail stay unsettled. ${fix}`] : [];
}

/** @internal */
export function fullWindowProblem({ name, unsettled, config }: ConsumerState): string | undefined {
  const limit = config.max_ack_pending!;
  if (limit <= 0 || unsettled < limit) return undefined;
  return (
    `The ack window of ${name} is full: ${unsettled} message(s) are running or wait for a retry, and no new one is ` +
    'delivered. Mend what makes them fail, or raise `maxAckPending`.'
  );
}

async function consumerStatus(
  services: Services,
  { consumer, stream, kind, states }: Located,
  redriving: readonly ConsumerState[],
): Promise<ConsumerStatus> {
  const sum = (some: readonly ConsumerState[], field: 'lag' | 'unsettled'): number =>
    some.reduce((total, state) => total + state[field], 0);
  const ownRedrives = redriving.filter(({ name }) => name === consumer);
  const status: ConsumerStatus = {
    consumer,
    stream,
    lag: sum(states, 'lag'),
    unsettled: sum(states, 'unsettled'),
    redriving: sum(ownRedrives, 'lag') + sum(ownRedrives, 'unsettled'),
    paused: states.some(({ paused }) => paused),
    idle: states.some(({ lag, unsettled, isPulled, paused }) => lag > 0 && unsettled === 0 && !isPulled && !paused),
    problems: states.flatMap((state) => fullWindowProblem(state) ?? []),
  };
  if (!status.paused && ownRedrives[0]?.paused) status.problems.push('Its redrives are still paused. Resume it.');
  if (states.length === 0) status.problems.push('The consumer is gone. Create it again if it is bound; else restart.');
  return kind === 'ordered' && states.length > 0 ? withPartitions(services, status, states) : status;
}

async function withPartitions(
  services: Services,
  status: ConsumerStatus,
  states: readonly ConsumerState[],
): Promise<ConsumerStatus> {
  const { broker, order } = services;
  const { consumer } = status;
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
    ...status,
    lag: status.lag + (copy?.sourceLag ?? 0),
    problems: [...status.problems, ...problems.filter((problem) => typeof problem === 'string')],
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
