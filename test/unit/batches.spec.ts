import { inBatches } from '../../lib/util/batches';
import { fc } from './property';

it('batches keep every item in order, and exceed the byte limit only by their last item', async () => {
  const limit = fc.integer({ min: 1, max: 40 });
  await fc.assert(
    fc.asyncProperty(fc.array(fc.nat(20), { maxLength: 200 }), limit, limit, async (sizes, maxCount, maxBytes) => {
      const batches: number[][] = [];
      for await (const batch of inBatches(sizes, { maxCount, maxBytes, bytesOf: (size) => size })) batches.push(batch);

      expect(batches.flat()).toEqual(sizes);
      for (const batch of batches) {
        expect(batch.length).toBeLessThanOrEqual(maxCount);
        expect(batch.slice(0, -1).reduce((sum, size) => sum + size, 0)).toBeLessThan(maxBytes);
      }
    }),
  );
});
