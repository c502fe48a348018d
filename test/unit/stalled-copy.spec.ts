import type { StreamState } from '../../lib/broker/broker';
import { copyRestarter } from '../../lib/features/ordering/copy/restart';

const stalledAt = (now: number) => ({ now, config: { name: 'COPY', num_replicas: 3 } }) as StreamState;

describe('a partition stream that stays stalled', () => {
  it('has each new leader get five seconds before it is deposed too', () => {
    const stepDowns: number[] = [];
    let now = 10_000;
    const restartCopy = copyRestarter({ signal: () => stepDowns.push(now) });

    for (; now <= 16_000; now += 500) restartCopy(stalledAt(now));

    expect(stepDowns).toEqual([10_000, 15_000]);
  });
});
