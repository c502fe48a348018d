import { jest } from '@jest/globals';
import type { JetStreamHandlerOptions } from 'nest-jetstream';
import { AttemptHistory } from '../../lib/core/retries/attempt-history';
import { KeyStore } from '../../lib/features/ordering/keys/key-store';
import { handler } from '../support/app';
import { startHarness } from './start';

afterEach(() => void jest.restoreAllMocks());

async function start(options: JetStreamHandlerOptions = {}) {
  const [runs, errors] = [[] as string[], [] as string[]];
  const all = { ordered: { key: 'key', partitions: 1 }, ...options };
  const controllers = [handler('jobs.{key}', all, (job) => runs.push(job))];
  const harness = await startHarness({ controllers, onError: ({ message }) => errors.push(message) });
  return { harness, runs, errors };
}

describe('an ordered handler that gets nowhere', () => {
  it('waits longer each time that a message is handed back', async () => {
    let tries = 0;
    const handBack = { intercept: async () => (tries++, { kind: 'retry' as const, delay: 0 }) };
    const { harness } = await start({ interceptors: [handBack] });

    await harness.publish('jobs.a', 'a1');
    await harness.advance('10s');

    expect(tries).toBeGreaterThan(10);
    expect(tries).toBeLessThan(20);
  });

  it('waits longer before each restart of a partition, and then goes on', async () => {
    const fault = jest.spyOn(KeyStore.prototype, 'blockedKeysAfter');
    for (let n = 0; n < 12; n++) fault.mockRejectedValueOnce(new Error('cannot read the blocked keys'));
    const { harness, runs } = await start();

    await harness.publish('jobs.a', 'a1');
    await harness.advance('2s');
    expect([runs, fault.mock.calls.length <= 7]).toEqual([[], true]);
    await harness.advance('10s');

    expect(runs).toEqual(['a1']);
  });

  it("runs other keys while the transport's own steps fail on one message", async () => {
    const intercept = AttemptHistory.prototype.intercept;
    let faults = 0;
    jest.spyOn(AttemptHistory.prototype, 'intercept').mockImplementation(function (this: AttemptHistory, held, next) {
      return held.subject === 'jobs.a' && ++faults <= 3
        ? Promise.reject(new Error('a fault'))
        : intercept.call(this, held, next);
    });
    const { harness, runs, errors } = await start();

    await harness.publish('jobs.a', 'a1');
    await harness.publish('jobs.b', 'b1');
    expect([runs, errors]).toEqual([['b1'], ['a fault']]);
    await harness.advance('15s');

    expect(runs).toEqual(['b1', 'a1']);
  });
});
