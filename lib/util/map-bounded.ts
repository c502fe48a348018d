/** The default is high, because a source stream that does not answer holds its place for the whole timeout. */
const DEFAULT_LIMIT = 256;

/**
 * Maps the items with up to `limit` calls in flight, started in order, and returns the results in the items' order.
 * After a failure it starts no more calls, waits for those in flight, and rejects with the first error.
 */
export async function mapBounded<T, R>(
  items: readonly T[],
  work: (item: T, index: number) => Promise<R>,
  limit = DEFAULT_LIMIT,
): Promise<R[]> {
  const results = new Array<R>(items.length);
  let failure: { error: unknown } | undefined;
  let next = 0;
  const worker = async (): Promise<void> => {
    while (next < items.length && !failure) {
      const index = next++;
      try {
        results[index] = await work(items[index]!, index);
      } catch (error) {
        failure ??= { error };
      }
    }
  };
  await Promise.all(Array.from({ length: Math.min(items.length, limit) }, worker));
  if (failure) throw failure.error;
  return results;
}
