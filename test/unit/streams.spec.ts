import { type Broker, BrokerError } from '../../lib/broker/broker';
import { raiseReplicasOrWarn } from '../../lib/core/storage/replicas';
import { setUp } from '../../lib/core/topology/step';
import { applyStream, createStreamIfMissing } from '../../lib/core/topology/streams';
import { systemClock } from '../../lib/util/clock';

describe('a change to a declared stream', () => {
  it('does not fail the start when the server refuses it because another instance has just made it', async () => {
    const declared = { name: 'JOBS', subjects: ['jobs.>'], max_msgs: 2 };
    let config = { ...declared, max_msgs: 1 };
    const broker = {
      stream: async () => ({ config }),
      updateStream: async () => {
        config = declared;
        throw new BrokerError('refused', 'subjects overlap with an existing stream');
      },
    } as unknown as Broker;

    await expect(setUp(systemClock, 'Stream JOBS', () => applyStream(broker, declared))).resolves.toEqual([]);
  });
});

describe('a stream that another instance has just created with other settings', () => {
  it('is waited for while the cluster refuses its name but does not show it yet', async () => {
    const theirs = { name: 'JOBS', description: 'theirs' };
    const readings = [undefined, undefined, { config: theirs }];
    const broker = {
      stream: async () => readings.shift(),
      createStream: () => Promise.reject(new BrokerError('refused', 'stream name already in use', 10058)),
    } as unknown as Broker;

    const created = setUp(systemClock, 'Stream JOBS', () => createStreamIfMissing(broker, { name: 'JOBS' }));

    await expect(created).resolves.toBe(theirs);
  });
});

describe("more replicas for the service's redrive stream", () => {
  it.each(['denied', 'refused'] as const)('are only warned about when they are %s', async (failure) => {
    const broker = {
      stream: async () => ({ config: { num_replicas: 1 } }),
      updateStream: () => Promise.reject(new BrokerError(failure, 'no')),
    } as unknown as Broker;
    const log = jest.fn();

    await raiseReplicasOrWarn({ broker, notifier: { log } }, 'REDRIVE', 3);

    expect(log).toHaveBeenCalledWith('warn', expect.stringContaining('nats stream edit REDRIVE --replicas 3'));
  });
});
