import { Window } from '../../lib/core/delivery/window';
import { fc } from './property';

function setUp(concurrency: number, maxPrefetch: number) {
  const window = new Window(concurrency, maxPrefetch);
  /** Works through one whole window at that many milliseconds a message, and returns the new size. */
  const round = (millisEach: number) => {
    for (let left = window.demand(0, 0); left > 0; left--) window.handlerFinished(millisEach);
    return window.demand(0, 0);
  };
  return { window, round };
}

describe('the Window', () => {
  const concurrency = fc.integer({ min: 1, max: 64 });
  const maxPrefetch = fc.nat(500);
  const speeds = fc.array(fc.constantFrom(0, 0.01, 1, 50, 5000), { maxLength: 20 });

  it('fills a free slot at once, and never asks for more than concurrency and prefetch', () => {
    fc.assert(
      fc.property(concurrency, maxPrefetch, speeds, fc.nat(100), fc.nat(100), (slots, max, history, held, asked) => {
        const { window, round } = setUp(slots, max);
        for (const speed of history) round(speed);

        const demand = window.demand(held, asked);

        expect(demand).toBeGreaterThanOrEqual(Math.max(0, slots - held - asked));
        expect(demand).toBeLessThanOrEqual(Math.max(0, slots + max - held - asked));
      }),
    );
  });

  it('starts at the concurrency, and returns to it after a slow round or a collapse', () => {
    fc.assert(
      fc.property(concurrency, maxPrefetch, speeds, (slots, max, history) => {
        const { window, round } = setUp(slots, max);
        expect(window.demand(0, 0)).toBe(slots);

        for (const speed of history) round(speed);
        expect(round(600_000)).toBe(slots);

        for (const speed of history) round(speed);
        window.collapse();
        expect(window.demand(0, 0)).toBe(slots);
      }),
    );
  });

  it('grows to what its handlers get through in a tenth of a second', () => {
    fc.assert(
      fc.property(concurrency, maxPrefetch, fc.constantFrom(0.125, 4, 50), (slots, max, speed) => {
        const { round } = setUp(slots, max);

        const sizes = Array.from({ length: 12 }, () => round(speed));

        expect(sizes[0]).toBeLessThanOrEqual(2 * slots);
        expect(sizes.at(-1)).toBe(slots + Math.min(max, (slots * 100) / speed));
      }),
    );
  });
});
