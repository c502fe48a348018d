import { type Broker, BrokerError } from '../../lib/broker/broker';
import { setUp } from '../../lib/topology/step';
import { applyStream } from '../../lib/topology/streams';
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
