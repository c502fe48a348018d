import { readsInFlight } from '../broker/broker.js';
import type { Assembly } from '../create-engine.js';
import { inBatches } from '../util/batches.js';
import { mapBounded } from '../util/map-bounded.js';
import { BATCH_SIZE, batchLimits, type Found, isParkedId } from './found.js';
import type { Letters } from './letters.js';
import type { DeadLetterFilter, DeadLetterSelection } from './selection.js';
import { Tally } from './tally.js';

/** What the steps of one call of `redrive` or `discard` share. */
export interface Change {
  readonly assembly: Assembly;
  readonly letters: Letters;
  readonly tally: Tally;
  readonly dryRun: boolean;
  readonly batchSize: number;
}

/** A redrive or a discard. A method that fails has first waited for all that it started, and counted what succeeded. */
export interface Action {
  apply(batch: readonly Found[]): Promise<void>;
  /** Acts on the dead letters of parked keys that match the filter. By default they are passed to `apply`. */
  applyToParked?(parked: AsyncIterable<Found>, filter: DeadLetterFilter): Promise<void>;
  /** Completes what the batches have left open. It is called after a failure too. */
  finish(): Promise<void>;
}

/** Applies an action to the selected dead letters, one batch at a time. */
export async function applyToSelection(
  assembly: Assembly,
  letters: Letters,
  { ids, dryRun = false, onProgress, batchSize = onProgress ? 1 : BATCH_SIZE, ...filter }: DeadLetterSelection,
  ActionOfCall: new (change: Change) => Action,
): Promise<{ count: number; missing: string[] }> {
  const record = filter.consumer ? await assembly.directory.recordOf(filter.consumer) : undefined;
  const named = new Set(ids);
  const tally = new Tally(named, onProgress);
  const change = { assembly, letters, tally, dryRun, batchSize };
  const action = new ActionOfCall(change);
  const applyTo = async (selected: AsyncIterable<Found>): Promise<void> => {
    for await (const batch of inBatches(selected, batchLimits(batchSize))) {
      tally.throwIfStopped();
      await action.apply(batch);
      tally.throwIfStopped();
    }
  };
  const applyToAll = async (): Promise<void> => {
    if (ids) return applyTo(byIds(change, [...named], filter.consumer));
    const { ordinary, parked } = await letters.existing(filter);
    await applyTo(letters.matching(filter, ordinary));
    await (action.applyToParked?.(parked, filter) ?? applyTo(letters.matching(filter, parked)));
  };
  await applyToAll().catch((error: unknown) => tally.stop(error));
  await action.finish().catch((error: unknown) => tally.stop(error));
  tally.throwIfStopped();
  if (record && !ids && !dryRun) await assembly.ordering.parkedKeys.freeEmptyKeys(record, filter.key);
  return { count: tally.count, missing: tally.missing };
}

/** Yields the dead letters with these ids, in that order, and records the ids that are missing. */
async function* byIds(
  { assembly, letters, tally }: Change,
  ids: readonly string[],
  consumer: string | undefined,
): AsyncGenerator<Found> {
  // The ids of parked keys are all looked up first, because freeing a key removes its other dead letters from the list.
  const lookUp = async (id: string): Promise<[string, Found | undefined]> => [
    id,
    withoutPayload(await letters.byId(id, consumer)),
  ];
  const parked = new Map(await mapBounded(ids.filter(isParkedId), lookUp, BATCH_SIZE));
  const maxCount = readsInFlight(assembly.context.broker.maxPayload);
  for (let start = 0; start < ids.length; start += maxCount) {
    const some = ids.slice(start, start + maxCount);
    const found = await mapBounded(some, async (id) => (parked.has(id) ? parked.get(id) : letters.byId(id, consumer)));
    for (const [index, each] of found.entries()) {
      if (each) yield each;
      else tally.noteMissing(some[index]!);
    }
  }
}

/** A parked key's dead letter is never copied, so its payload is not kept in memory. */
function withoutPayload(found: Found | undefined): Found | undefined {
  return found?.blockedKey ? { ...found, letter: { ...found.letter, rest: new Uint8Array(0) } } : found;
}
