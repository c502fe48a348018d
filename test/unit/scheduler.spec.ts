import type { HeldMessage } from '../../lib/core/delivery/held-message';
import { Scheduler } from '../../lib/core/delivery/scheduler';
import { range } from '../support/wait';
import { ACK, deferred } from './fakes';
import { fc } from './property';

const HANDED_BACK = { kind: 'retry', delay: 0 };

function setUp(concurrency: number, isLastChance = false) {
  const [window, clock] = [{ handlerFinished: jest.fn() }, { now: jest.fn(() => 0) }];
  const scheduler = new Scheduler(concurrency, window, clock, () => isLastChance);
  const [alone, started, running]: [boolean[], number[], number[]] = [[], [], []];
  const works: ReturnType<typeof deferred<typeof ACK>>[] = [];
  const outcomes: Promise<unknown>[] = [];

  const add = (runsAlone = false) => {
    const sequence = alone.push(runsAlone) - 1;
    works.push(deferred());
    const run = () => {
      started.push(sequence);
      running.push(sequence);
      return works[sequence]!.promise;
    };
    outcomes.push(scheduler.intercept({ sequence, runsAlone } as HeldMessage, run).catch(() => 'failed'));
  };
  const finish = async (pick = 0, fails = false) => {
    const [sequence] = running.splice(pick % running.length, 1);
    if (fails) works[sequence!]!.reject(new Error('failed'));
    else works[sequence!]!.resolve(ACK);
    expect(await outcomes[sequence!]).toBe(fails ? 'failed' : ACK);
  };
  return { scheduler, window, clock, alone, started, running, outcomes, add, finish };
}

describe('the Scheduler', () => {
  const step = fc.oneof(
    fc.record({ runsAlone: fc.constantFrom(false, false, false, true) }),
    fc.record({ pick: fc.nat(), fails: fc.boolean() }),
  );

  it('starts messages in order, as many as its concurrency allows, and a suspect alone', async () => {
    await fc.assert(
      fc.asyncProperty(fc.integer({ min: 1, max: 4 }), fc.array(step, { size: 'medium' }), async (max, steps) => {
        const { alone, started, running, add, finish } = setUp(max);
        const allowed = (together: number[]) =>
          together.length <= (together.some((sequence) => alone[sequence]) ? 1 : max);

        for (const action of steps) {
          if ('runsAlone' in action) add(action.runsAlone);
          else if (running.length > 0) await finish(action.pick, action.fails);

          expect(allowed(running)).toBe(true);
          if (started.length < alone.length) expect(allowed([...running, started.length])).toBe(false);
        }
        while (running.length > 0) await finish();

        expect(started).toEqual(range(alone.length));
      }),
      { numRuns: 60 },
    );
  });

  it('hands back what waits and what comes later once it is closed, and lets the rest finish', async () => {
    const { scheduler, started, outcomes, add, finish } = setUp(1);
    add();
    add();

    scheduler.close();
    add();
    await finish();

    expect(started).toEqual([0]);
    expect(await Promise.all(outcomes)).toEqual([ACK, HANDED_BACK, HANDED_BACK]);
  });

  it('still runs a message that would never come again once it is closed, if a slot is free', async () => {
    const { scheduler, outcomes, add, finish } = setUp(1, true);
    scheduler.close();

    add();
    add();
    await finish();

    expect(await Promise.all(outcomes)).toEqual([ACK, HANDED_BACK]);
  });

  it('tells the window how long each handler ran, without its wait', async () => {
    const { window, clock, add, finish } = setUp(1);
    add();
    add();

    for (const now of [30, 35]) {
      clock.now.mockReturnValue(now);
      await finish();
    }

    expect(window.handlerFinished.mock.calls).toEqual([[30], [5]]);
  });
});
