import { readsInFlight } from '../broker/broker.js';
import type { Assembly } from '../create-engine.js';
import { inBatches } from '../util/batches.js';
import { mapBounded } from '../util/map-bounded.js';
import { BATCH_SIZE, batchLimits, type Found, isParkedId } from './found.js';
import type { IndexView } from './letter-index/index-view.js';
import type { LetterIndex } from './letter-index/letter-index.js';
import type { LetterRow } from './letter-index/rows.js';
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

/** The class of an `Action`. */
export interface ActionClass {
  new (change: Change): Action;
  /** True if one dead letter of a parked key selects all of them. */
  readonly takesWholeKeys: boolean;
  /** Does a dry run on the rows of the selected dead letters, and reads none of them. */
  countRows(change: Change, rows: readonly LetterRow[], view: IndexView): Promise<void>;
}

/**
 * Applies an action to the selected dead letters, one batch at a time. An index that exists already says where they
 * are, but each one is read and tested against the filter before it is changed.
 *
 * @param signal Ends a scan at once, and the changes after the current batch.
 */
export async function applyToSelection(
  assembly: Assembly,
  letters: Letters,
  index: LetterIndex | undefined,
  selection: DeadLetterSelection,
  ActionOfCall: ActionClass,
  signal?: AbortSignal,
): Promise<{ count: number; missing: string[] }> {
  const {
    ids,
    dryRun = false,
    onProgress,
    onDifference,
    batchSize = onProgress ? 1 : BATCH_SIZE,
    ...filter
  } = selection;
  if (filter.consumer) await assembly.directory.recordOf(filter.consumer);
  const named = new Set(ids);
  const tally = new Tally(named, onProgress, onDifference, signal);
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
    // Without a group, reading in order is as quick, and a parked key's messages need only one pass.
    const view = dryRun || filter.group ? await index?.view(Infinity, signal) : undefined;
    if (view && !view.unindexed) {
      const rows = [...view.matching(filter)];
      if (rows.length === 0) return;
      if (dryRun) return ActionOfCall.countRows(change, rows, view);
      return applyTo(byRows(change, ActionOfCall.takesWholeKeys ? oneOfEachKey(rows) : rows, filter));
    }
    const { ordinary, parked } = await letters.existing(filter, signal);
    await applyTo(letters.matching(filter, ordinary));
    await (action.applyToParked?.(parked, filter) ?? applyTo(letters.matching(filter, parked)));
  };
  await applyToAll().catch((error: unknown) => tally.stop(error));
  await action.finish().catch((error: unknown) => tally.stop(error));
  tally.throwIfStopped();
  if (filter.group) return { count: tally.count, missing: tally.hasCounted ? [] : [filter.group] };
  if (!ids && !dryRun) await freeEmptyKeys(assembly, filter);
  return { count: tally.count, missing: tally.missing };
}

async function freeEmptyKeys({ control, ordering }: Assembly, { consumer, key }: DeadLetterFilter): Promise<void> {
  for (const record of consumer ? [await control.consumer(consumer)] : await control.allConsumers()) {
    if (record) await ordering.parkedKeys.freeEmptyKeys(record, key);
  }
}

function oneOfEachKey(rows: readonly LetterRow[]): LetterRow[] {
  const keys = new Set<string>();
  return rows.filter(({ keyName }) => keyName === undefined || (!keys.has(keyName) && keys.add(keyName)));
}

async function* byRows(
  { assembly, letters, tally }: Change,
  rows: readonly LetterRow[],
  filter: DeadLetterFilter,
): AsyncGenerator<Found> {
  for await (const some of inBatches(rows, { maxCount: readsInFlight(assembly.context.broker.maxPayload) })) {
    tally.throwIfStopped();
    yield* await letters.matchingAt(some, filter);
  }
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
