import type { ConsumerState, MessageHead } from '../../broker/broker.js';
import { storedAtOf } from '../../core/topology/stream-time.js';
import { CopyRecords } from '../../features/ordering/copy/record.js';
import { originSequence } from '../../features/ordering/copy/sourced-message.js';
import { type Layout, partitionConsumer } from '../../features/ordering/layout.js';
import { partitionOf } from '../../util/partition.js';
import { type Candidate, isOfEarlierStream, isSameMessage, unknown, type Verdict } from './candidate.js';
import type { Handler } from './scope.js';
import type { Search } from './search.js';

export const BEFORE_START = unknown(
  'The consumer starts after this message, so it does not deliver it. An earlier consumer may have.',
);

/** Returns the tokens of the subject that form its key. There are none if a function computes the key. */
export function keyTokensOf({ keyTokens }: Layout, subject: string): string[] {
  const tokens = subject.split('.');
  return keyTokens.map((position) => tokens[position] ?? '');
}

/** Returns the consumer of the partition that the subject belongs to. */
export function partitionState({ layout, states, consumer }: Handler, subject: string): ConsumerState | undefined {
  return states.find(({ name }) => name === partitionConsumer(consumer, partitionFor(layout!, subject)));
}

/** Finds the message in the handler's partition stream, by halving the range of the copies on its subject. */
export async function findCopy(search: Search, handler: Handler, message: Candidate): Promise<MessageHead | undefined> {
  const { config, firstSequence, lastSequence } = handler.partitions!;
  const subject = `${partitionFor(handler.layout!, message.subject)}.${message.subject}`;
  const isEarlier = isOfEarlierStream(message.origin, message);
  let [low, high] = [firstSequence, lastSequence];
  // The first read is from the start, because most subjects have only one message.
  for (let from = low; low <= high; from = Math.floor((low + high) / 2)) {
    const copy = await search.broker.readHead(config.name, { next_by_subj: subject, seq: Math.max(from, 1) });
    search.spend(copy?.size ?? 0);
    const sequence = copy ? originSequence(copy.headers) : Infinity;
    if (copy && isSameMessage(message, { ...copy, stream: handler.stream, sequence })) return copy;
    const isOfOtherStream = copy && isOfEarlierStream(message.origin, copy) !== isEarlier;
    if (copy && (isOfOtherStream ? !isEarlier : sequence < message.sequence)) low = copy.sequence + 1;
    else high = from - 1;
  }
  return undefined;
}

/** Explains why the partition stream lacks a message. It returns `undefined` if the message was settled and purged. */
export async function whyNoCopy(search: Search, handler: Handler, message: Candidate): Promise<Verdict | undefined> {
  const { origin, sequence } = message;
  const copy = handler.partitions!;
  const { name, sources } = copy.config;
  if (!origin || isOfEarlierStream(origin, message)) return unknown('Its stream has been deleted or recreated.');
  const { opt_start_seq: start = 0, opt_start_time: startTime } = sources?.[0] ?? {};
  if (sequence < start || (startTime && storedAtOf(message) < Date.parse(startTime))) return BEFORE_START;

  const last = await search.once(`last ${name}`, async () =>
    copy.lastSequence > 0 ? search.broker.readHead(name, { seq: copy.lastSequence }) : undefined,
  );
  const isUncopied = last ? isOfEarlierStream(origin, last) || originSequence(last.headers) < sequence : false;
  const { record } = await search.once(`checkpoint ${name}`, () =>
    new CopyRecords(handler.assembly.ordering.context, handler.consumer).read(copy, origin),
  );
  if (record.loss && sequence >= record.loss.from && sequence <= record.loss.to) {
    return unknown('The server may have skipped it while it filled the partition stream. `status` reports that loss.');
  }
  if (message.place === 'stream' && (isUncopied || copy.lastSequence === 0)) {
    return { state: 'undelivered', detail: 'It has not been copied to the partition stream yet.' };
  }
  // A worker purges only what it has compared with the origin, and records the result in the checkpoint.
  if (last && !isUncopied && sequence <= record.originSequence) return undefined;
  return unknown('The partition stream does not have it, and no worker has checked that it was copied.');
}

function partitionFor(layout: Layout, subject: string): number {
  return layout.partitions === 1 ? 0 : partitionOf(keyTokensOf(layout, subject).join(''), layout.partitions);
}
