import type { Broker, StreamState } from '../../../broker/broker.js';
import { layoutOf, optionOf } from '../layout.js';
import { isBookkeeping } from '../../../core/delivery/server-messages.js';
import { type Checkpoint, checkpointAt, type CopyRecord, type Loss } from './record.js';
import { maySkip } from './risks.js';
import { type CopyInspection, lossOf, mergeLosses } from './inspect.js';
import type { OrderingContext } from '../context.js';

/** How many of the partition stream's messages are compared at a time. */
const RANGE_SIZE = 50_000;
/**
 * The longest purged range that is compared. A purged range cannot be split, and listing a longer one would delay the
 * purge and fill the memory.
 */
const MAX_PURGED_RANGE = 1_000_000;
/**
 * If more messages are missing from one range, they are recorded as a loss, so as not to flood the dead-letter queue.
 */
const MAX_DEAD_LETTERS = 1000;

/**
 * Compares the messages that were copied since the last checkpoint with the origin, to find those that the server
 * skipped for any reason. Each missing message becomes a dead letter. If the missing messages cannot be identified, the
 * record keeps the loss permanently.
 */
export async function auditCopy(context: OrderingContext, found: CopyInspection): Promise<void> {
  const { broker, shutdown } = context;
  const { copy, origin, records, recreation } = found;
  if (recreation && !recreation.restart) return recordSkip(found);
  const { copySequence, originSequence, copiedAt } = recreation?.restart ?? found.record;
  let record: CopyRecord = {
    ...found.record,
    ...{ copySequence, originSequence, copiedAt },
    copyCreated: copy.created,
    originCreated: origin.created,
    searchedUpTo: found.searchedUpTo,
    loss: lossOf(found),
  };
  let revision: number | undefined = found.revision;
  // The record is stored first, because the comparison may fail, and the purge that follows removes the evidence.
  if (!found.isStored || JSON.stringify(record) !== JSON.stringify(found.record)) {
    revision = await records.replace(record, revision);
  }
  const isCompared = origin.config.retention === 'limits' && (recreation !== undefined || maySkip(copy, copiedAt));
  while (revision !== undefined && record.copySequence < copy.lastSequence && !shutdown.draining.aborted) {
    const last = isCompared ? Math.max(record.copySequence + RANGE_SIZE, copy.firstSequence) : Infinity;
    const end = await checkpointAt(broker, copy, Math.min(last, copy.lastSequence));
    if (!end) return;
    const loss = isCompared ? await compare(context, copy, record, end) : undefined;
    record = { ...record, ...end, loss: mergeLosses(record.loss, loss) };
    revision = await records.replace(record, revision);
  }
}

/**
 * Records that the server is skipping messages of a recreated origin. Those messages are the only evidence, and the
 * origin's limits may remove them before copying resumes.
 */
async function recordSkip(found: CopyInspection): Promise<void> {
  const { record, records, revision } = found;
  const loss = lossOf(found);
  if (JSON.stringify(loss) !== JSON.stringify(record.loss)) await records.replace({ ...record, loss }, revision);
}

async function compare(
  context: OrderingContext,
  copy: StreamState,
  start: Checkpoint,
  end: Checkpoint,
): Promise<Loss | undefined> {
  const { broker } = context;
  const { consumer, origin, filter } = layoutOf(copy.config);
  const copied = end.copySequence - start.copySequence;
  // Nothing is missing if the origin's sequences have no hole, as when the handler takes all messages of its stream.
  if (end.originSequence - start.originSequence <= copied) return undefined;
  if (copied > MAX_PURGED_RANGE) {
    const what = `The copy of ${consumer} was not compared with ${origin} up to sequence ${end.originSequence}`;
    context.notifier.log('warn', `${what}, as ${copied} of its messages were purged first.`);
    return undefined;
  }
  const due = await broker.sequences(origin, { filter, after: start.originSequence, upTo: end.originSequence });
  const missing = due.length - copied > MAX_DEAD_LETTERS ? undefined : await findMissing(broker, copy, start, end, due);
  if (!missing) return { from: due[0]!, to: due.at(-1)!, cause: 'dropped' };
  for (const sequence of missing) {
    const message = await broker.read(origin, { seq: sequence });
    if (!message || isBookkeeping(message)) continue;
    const { subject, headers, data, storedAt } = message;
    const failed = { stream: origin, consumer, sequence, storedAt, subject, headers, data, attempt: 0 };
    const error = new Error(
      'The server dropped it while copying it into the partition stream, so it did not run, and later messages of its ' +
        `key may have. A redrive runs it late. \`${optionOf(layoutOf(copy.config))}.copy: false\` needs no copy`,
    );
    await context.deadLetters.add(failed, 'invalid', error);
  }
  return undefined;
}

/**
 * Finds the missing sequences by halving each range in which the origin has more messages than the copy. Returns
 * `undefined` if a part that it needs was purged.
 */
async function findMissing(
  broker: Broker,
  copy: StreamState,
  start: Checkpoint,
  end: Checkpoint,
  due: readonly number[],
): Promise<number[] | undefined> {
  const copied = end.copySequence - start.copySequence;
  if (due.length <= copied) return [];
  if (copied === 1) return due.filter((sequence) => sequence !== end.originSequence);
  const middle = await checkpointAt(broker, copy, start.copySequence + Math.floor(copied / 2));
  if (!middle) return undefined;
  const isEarly = (sequence: number): boolean => sequence <= middle.originSequence;
  const early = await findMissing(broker, copy, start, middle, due.filter(isEarly));
  const rest = due.filter((sequence) => !isEarly(sequence));
  const late = early && (await findMissing(broker, copy, middle, end, rest));
  return late && [...early, ...late];
}
