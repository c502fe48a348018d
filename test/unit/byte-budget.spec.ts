import { ByteBudget } from '../../lib/core/budget/byte-budget';
import { range } from '../support/wait';
import { fc } from './property';
import { Simulation } from './simulation';
import { setImmediate as nextTurn } from 'node:timers/promises';

const MAX_MESSAGE = 100_000;

const scenarios = fc.record({
  seed: fc.integer(),
  limit: fc.integer({ min: 65_536, max: 2_000_000 }),
  handlers: fc.array(
    fc.record({ partitions: fc.integer({ min: 1, max: 4 }), size: fc.integer({ min: 1, max: MAX_MESSAGE }) }),
    { minLength: 1, maxLength: 6 },
  ),
});

describe('the byte budget', () => {
  it('is exceeded by at most one message, and every consumer gets all of its messages', () =>
    fc.assert(
      fc.asyncProperty(scenarios, async ({ seed, limit, handlers }) => {
        const simulation = new Simulation(seed);
        const { clock } = simulation;
        const budget = new ByteBudget({ limit, clock, maxMessage: () => MAX_MESSAGE, report() {} });
        let [inUse, most, left] = [0, 0, 0];
        const consumers = handlers.flatMap(({ partitions, size }, index) => {
          const group = budget.group(`handler${index}`);
          return range(partitions).map(() => ({ size, account: group.open({}) }));
        });
        for (const { size, account } of consumers) {
          let unrequested = 6;
          left += unrequested;
          const handle = async () => {
            await simulation.delay();
            account.requested -= size;
            account.held += size;
            await simulation.delay();
            account.held -= size;
            inUse -= size;
            left--;
            account.freed();
          };
          const pull = () =>
            account.borrow(size, size * unrequested, (bytes) => {
              const count = Math.floor(bytes / size);
              unrequested -= count;
              account.requested += count * size;
              most = Math.max(most, (inUse += count * size));
              range(count).forEach(() => void handle());
              if (unrequested > 0) pull();
            });
          pull();
        }

        // The budget lends in the turn after bytes were freed, so two quiet turns in a row mean that it is stuck.
        for (let quiet = 0; left > 0 && quiet < 3;) {
          const before = inUse + left;
          await nextTurn();
          quiet = clock.step(Infinity) || before !== inUse + left ? 0 : quiet + 1;
        }

        expect(left).toBe(0);
        expect(most).toBeLessThanOrEqual(limit + MAX_MESSAGE);
      }),
    ));
});
