import { setImmediate as nextTurn } from 'node:timers/promises';
import { IdleWaiters } from '../../lib/util/idle-waiters';

describe('waiting until idle', () => {
  it('needs no check if the owner is idle already', async () => {
    await expect(new IdleWaiters(() => true).wait()).resolves.toBeUndefined();
  });

  it('ends for every waiter at the first check that finds the owner idle, each time it was busy', async () => {
    let running = 0;
    const idle = new IdleWaiters(() => running === 0);
    for (const names of [['a', 'b'], ['c']]) {
      const woken: string[] = [];
      running = 2;
      for (const name of names) void idle.wait().then(() => woken.push(name));

      running--;
      idle.check();
      await nextTurn();
      expect(woken).toEqual([]);

      running--;
      idle.check();
      await nextTurn();
      expect(woken).toEqual(names);
    }
  });

  it('does not ask the owner while nobody waits', () => {
    const isIdle = jest.fn(() => false);
    const idle = new IdleWaiters(isIdle);
    idle.check();
    expect(isIdle).not.toHaveBeenCalled();

    void idle.wait();
    isIdle.mockReturnValue(true);
    idle.check();
    isIdle.mockClear();
    idle.check();
    expect(isIdle).not.toHaveBeenCalled();
  });
});
