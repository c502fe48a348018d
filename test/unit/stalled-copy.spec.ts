import type { Broker, StreamState } from '../../lib/broker/broker';
import { reviver } from '../../lib/runtime/ordered/stalled-copy';

const stalledAt = (now: number) =>
  ({
    now,
    created: new Date(0).toISOString(),
    messages: 0,
    origins: [{ silence: Infinity }],
    config: { name: 'COPY', num_replicas: 3, sources: [{ name: 'JOBS' }], metadata: { 'njs.layout': '{}' } },
  }) as unknown as StreamState;

describe('a partition stream that stays stalled', () => {
  it('is reported each time, but a new leader gets five seconds before it is deposed too', async () => {
    const stepDowns: number[] = [];
    let now = 10_000;
    const broker = { read: async () => ({ storedAt: '0' }), signal: () => stepDowns.push(now) };
    const revive = reviver(broker as unknown as Broker);

    for (; now <= 16_000; now += 500) await expect(revive(stalledAt(now))).rejects.toThrow('is not copying');

    expect(stepDowns).toEqual([10_000, 15_000]);
  });
});
