/** How large a batch of `inBatches` may get. */
export interface BatchLimits<T> {
  readonly maxCount: number;
  /** A batch ends with the item that brings it to this size. */
  readonly maxBytes?: number;
  readonly bytesOf?: (item: T) => number;
}

/**
 * Groups the items into batches, in order. The first batch has one item and each next one twice as many, so that a
 * caller who needs few items, or whose work fails at once, has not taken many. No batch is longer than `stillWanted()`.
 */
export async function* inBatches<T>(
  items: AsyncIterable<T> | Iterable<T>,
  { maxCount, maxBytes = Infinity, bytesOf }: BatchLimits<T>,
  stillWanted = (): number => Infinity,
): AsyncGenerator<T[]> {
  let batch: T[] = [];
  let bytes = 0;
  let count = 1;
  for await (const item of items) {
    bytes += bytesOf?.(item) ?? 0;
    if (batch.push(item) < Math.min(count, stillWanted()) && bytes < maxBytes) continue;
    yield batch;
    batch = [];
    bytes = 0;
    count = Math.min(count * 2, maxCount);
  }
  if (batch.length > 0) yield batch;
}
