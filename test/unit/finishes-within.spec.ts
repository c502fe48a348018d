import { finishesWithin, systemClock } from '../../lib/util/clock';
import { gate, range } from '../support/wait';

const LONG = 60_000;

describe('a wait with a time limit', () => {
  it('leaves one callback on work that hangs, however many callers have timed out', async () => {
    const work = gate();
    const then = jest.spyOn(work.opened, 'then');

    for (const _ of range(5)) expect(await finishesWithin(systemClock, 0, work.opened)).toBe(false);

    expect(then).toHaveBeenCalledTimes(1);
  });

  it('tells all callers that the work has finished, also those that come later', async () => {
    const work = gate();
    const waits = range(2).map(() => finishesWithin(systemClock, LONG, work.opened));
    work.open();

    expect(await Promise.all(waits)).toEqual([true, true]);
    expect(await finishesWithin(systemClock, LONG, work.opened)).toBe(true);
  });

  it("throws the work's error to all callers, also those that come later", async () => {
    const work = Promise.reject(new Error('no'));
    const wait = () => expect(finishesWithin(systemClock, LONG, work)).rejects.toThrow('no');

    await Promise.all([wait(), wait()]);
    await wait();
  });
});
