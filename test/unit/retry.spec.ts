import { setImmediate as nextTurn } from 'node:timers/promises';
import { ManualClock } from '../../lib/testing/manual-clock';
import { retryPaced, retryUntilSuccess, TRY_AGAIN } from '../../lib/util/retry';

async function runTimers(clock: ManualClock) {
  do await nextTurn();
  while (clock.step(Infinity));
}

describe('paced retrying', () => {
  it('doubles its pause up to a second, until the step returns a result', async () => {
    const clock = new ManualClock(0);
    const times: number[] = [];
    const result = retryPaced(clock, (tries) => {
      times.push(clock.now());
      return Promise.resolve(tries < 8 ? TRY_AGAIN : tries);
    });
    await runTimers(clock);

    expect(await result).toBe(8);
    expect(times[0]).toBe(0);
    [50, 100, 200, 400, 800, 1000, 1000].forEach((longest, index) => {
      const pause = times[index + 1]! - times[index]!;
      expect(pause).toBeGreaterThanOrEqual(0.75 * longest);
      expect(pause).toBeLessThanOrEqual(longest);
    });
  });

  it.each([undefined, false, 0])('takes %p for a result', async (value) => {
    expect(await retryPaced(new ManualClock(0), () => Promise.resolve(value))).toBe(value);
  });

  it('ends with an error that the step throws', async () => {
    await expect(retryPaced(new ManualClock(0), () => Promise.reject(new Error('final')))).rejects.toThrow('final');
  });

  it('cuts its pause short on an abort, and gives up after one last try', async () => {
    const abort = new AbortController();
    const step = jest.fn(() => Promise.resolve(TRY_AGAIN));
    const result = retryPaced(new ManualClock(0), step, abort.signal);
    await nextTurn();
    abort.abort();

    expect(await result).toBeUndefined();
    expect(step).toHaveBeenCalledTimes(2);
  });
});

describe('retrying until success', () => {
  it('reports each failure as an error, and returns the value', async () => {
    const clock = new ManualClock(0);
    const reported: string[] = [];
    const call = jest.fn().mockRejectedValueOnce(new Error('down')).mockRejectedValueOnce('text').mockResolvedValue(7);
    const result = retryUntilSuccess(
      clock,
      new AbortController().signal,
      ({ message }) => reported.push(message),
      call,
    );
    await runTimers(clock);

    expect(await result).toEqual({ value: 7 });
    expect(reported).toEqual(['down', 'text']);
  });

  it('makes one call if the signal has aborted already', async () => {
    const call = jest.fn().mockRejectedValue(new Error('down'));
    expect(await retryUntilSuccess(new ManualClock(0), AbortSignal.abort(), jest.fn(), call)).toBeUndefined();
    expect(call).toHaveBeenCalledTimes(1);
  });
});
