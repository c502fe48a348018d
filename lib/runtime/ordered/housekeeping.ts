import type { Broker, StreamState } from '../../broker/broker.js';
import { layoutOf, partitionFilter } from '../../ordering/layout.js';
import { orderedSourceProblem, tendOrderedSource } from '../../sourcing/ordered.js';
import { ORIGIN_CREATED_METADATA } from '../../topology/names.js';
import { createStreamIfMissing } from '../../topology/streams.js';
import { pauseAfter, sleep } from '../../util/clock.js';
import type { Services } from '../services.js';
import type { Partitioned } from './provision.js';
import { purgeSettled } from './purge.js';

/** About half a minute. */
const COPY_CHECKS = 34;

/** Purges what every partition has settled. Rejects if new messages cannot reach the partition stream. */
export async function keepHouse(
  services: Services,
  { stream, layout }: Partitioned,
  reviveIfStalled: (copy: StreamState) => Promise<void>,
): Promise<void> {
  const { broker, settings } = services;
  const { name } = stream.config;
  const present = await broker.stream(name);
  if (present?.created !== stream.created) {
    throw new Error(`The partition stream ${name} was deleted. Restart the service with \`startAt\` set.`);
  }
  if (present.messages > 1) await purgeSettled(broker, present, layout.partitions);
  const declared = settings.streams.find((each) => each.name === layout.origin);
  if (declared) await createStreamIfMissing(broker, declared);
  await tendOrderedSource(services, present);
  const problem = await sourcingProblem(broker, present);
  if (problem) throw new Error(problem);
  await reviveIfStalled(present);
}

/** Why the user's stream is not being copied, if it is not. */
export async function sourcingProblem(broker: Broker, copy: StreamState): Promise<string | undefined> {
  const { origin: name, filter } = layoutOf(copy.config);
  const origin = await broker.stream(name);
  if (!origin) return `The stream ${name} is gone.`;
  if (copy.config.sources![0]!.consumer) return orderedSourceProblem(broker, copy);
  if (origin.created === copy.config.metadata![ORIGIN_CREATED_METADATA]) {
    return copy.sourceError && `The stream ${name} cannot be copied: ${copy.sourceError}.`;
  }
  // Some servers follow a stream that was made again. Others wait for its old sequence, and report no lag.
  const [first, newestCopy] = await Promise.all([
    broker.read(name, { next_by_subj: filter, seq: 1 }),
    broker.read(copy.config.name, { seq: copy.lastSequence }),
  ]);
  const hasFollowed = first && newestCopy && BigInt(newestCopy.storedAt) >= BigInt(first.storedAt);
  if (!first || hasFollowed) return undefined;
  return (
    `The stream ${name} was made again, and its messages are not reaching the partition stream. ` +
    `Stop the service, run \`nats stream rm ${copy.config.name}\`, and start it with \`startAt: 'first'\`.`
  );
}

/** The sequence of the partition's last message, once the server has copied what the user's stream holds now. */
export async function lastOfPartition({ broker, clock }: Services, name: string, partition: number): Promise<number> {
  let copy = await broker.stream(name);
  const due = copy ? copy.lastSequence + copy.sourceLag : 0;
  for (let tries = 1; copy && copy.sourceLag > 0 && copy.lastSequence < due && tries <= COPY_CHECKS; tries++) {
    await sleep(clock, pauseAfter(tries));
    copy = await broker.stream(name);
  }
  return (await broker.read(name, { last_by_subj: partitionFilter(partition) }))?.sequence ?? 0;
}
