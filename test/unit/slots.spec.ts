import { Slots } from '../../lib/features/publishing/slots';
import { range } from '../support/wait';
import { fc } from './property';

const MAX_BYTES = 100;
const step = fc.oneof(fc.record({ take: fc.nat(MAX_BYTES + 20) }), fc.record({ release: fc.nat() }));

it('Slots admit everyone in order, as many as fit, and an oversize message alone', async () => {
  await fc.assert(
    fc.asyncProperty(fc.integer({ min: 1, max: 4 }), fc.array(step, { size: 'medium' }), async (max, steps) => {
      const slots = new Slots(max, MAX_BYTES);
      const [sizes, admitted, holding]: [number[], number[], number[]] = [[], [], []];
      const fits = (held: number[]) =>
        held.length <= 1 || (held.length <= max && held.reduce((sum, size) => sum + size) <= MAX_BYTES);
      const apply = async (action: (typeof steps)[number]) => {
        if ('take' in action) {
          const index = sizes.push(action.take) - 1;
          void Promise.resolve(slots.take(action.take)).then(() => {
            admitted.push(index);
            holding.push(action.take);
          });
        } else if (holding.length > 0) slots.release(holding.splice(action.release % holding.length, 1)[0]!);
        await Promise.resolve();

        expect(fits(holding)).toBe(true);
        if (admitted.length < sizes.length) expect(fits([...holding, sizes[admitted.length]!])).toBe(false);
      };

      for (const action of steps) await apply(action);
      while (holding.length > 0) await apply({ release: 0 });

      expect(admitted).toEqual(range(sizes.length));
    }),
    { numRuns: 60 },
  );
});
