import { setImmediate as nextTurn } from 'node:timers/promises';
import { mapBounded } from '../../lib/util/map-bounded';
import { deferred } from './fakes';

function startMap(count: number, limit: number) {
  const calls = Array.from({ length: count }, () => deferred<string>());
  const started: number[] = [];
  const ended = jest.fn();
  const work = ({ promise }: (typeof calls)[number], index: number) => {
    started.push(index);
    return promise;
  };
  const result = mapBounded(calls, work, limit);
  result.then(ended, ended);
  return { calls, started, ended, result };
}

describe('a bounded map', () => {
  it('starts the next item as soon as any call ends, and returns the results in order', async () => {
    const { calls, started, result } = startMap(4, 2);
    expect(started).toEqual([0, 1]);

    calls[1]!.resolve('b');
    await nextTurn();
    expect(started).toEqual([0, 1, 2]);

    calls[2]!.resolve('c');
    calls[3]!.resolve('d');
    await nextTurn();
    calls[0]!.resolve('a');
    expect(await result).toEqual(['a', 'b', 'c', 'd']);
  });

  it('starts nothing after a failure, and rejects with the first error once the running calls have ended', async () => {
    const { calls, started, ended, result } = startMap(5, 3);

    calls[1]!.reject(new Error('first'));
    calls[2]!.resolve('c');
    await nextTurn();
    expect(ended).not.toHaveBeenCalled();

    calls[0]!.reject(new Error('second'));
    await expect(result).rejects.toThrow('first');
    expect(started).toEqual([0, 1, 2]);
  });

  it('fails even if the call rejects with undefined', async () => {
    const { calls, result } = startMap(2, 1);
    calls[0]!.reject(undefined);
    await expect(result).rejects.toBeUndefined();
  });

  it('returns an empty list for no items', async () => {
    expect(await startMap(0, 2).result).toEqual([]);
  });
});
