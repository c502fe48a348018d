import { JetStreamAdminError } from '../core/errors.js';
import type { Assembly } from '../create-engine.js';
import type { JetStreamAdmin } from './admin.js';
import { BATCH_SIZE } from './found.js';
import { type DeadLetterSelection, namesHandlers } from './selection.js';

/**
 * Redrives or discards the dead letters in `ids`, or all that match the filters. Without `consumer`, it covers every
 * handler of the service.
 *
 * @param onProgress Receives the count so far. If it throws, the work stops after the current batch.
 * @param signal Stops the work in the same way, and also ends a scan that finds nothing to change.
 */
export async function changeLetters(
  admin: JetStreamAdmin,
  assembly: Assembly,
  verb: 'redrive' | 'discard',
  selection: DeadLetterSelection,
  onProgress: (count: number) => void,
  signal?: AbortSignal,
): Promise<{ count: number; missing: string[] }> {
  await assembly.engine.ready();
  // A discard needs no consumer, so one pass also finds the dead letters of a consumer that has no record.
  const consumers =
    verb === 'discard' || selection.ids || namesHandlers(selection)
      ? [selection.consumer]
      : (await assembly.control.allConsumers()).map((each) => each.consumer);
  const tally = { count: 0, missing: [] as string[] };
  const refusals: JetStreamAdminError[] = [];
  for (const consumer of consumers) {
    const before = tally.count;
    const report = (count: number): void => onProgress((tally.count = before + count));
    const part = { ...selection, consumer, onProgress: report, batchSize: BATCH_SIZE };
    try {
      const { missing } = await admin.changeDeadLetters(verb, part, signal);
      tally.missing.push(...missing);
    } catch (error) {
      // The error is thrown at the end, so that one consumer that cannot be redriven does not block the others.
      if (!(error instanceof JetStreamAdminError)) throw error;
      refusals.push(error);
    }
  }
  if (refusals[0]) throw new JetStreamAdminError(refusals[0].code, refusals.map(({ message }) => message).join(' '));
  return tally;
}
