import type { HeldMessage } from '../../lib/core/delivery/held-message';
import { Batcher } from '../../lib/features/batches/batcher';
import { ManualClock } from '../../lib/testing/manual-clock';
import { range } from '../support/wait';

describe('the Batcher', () => {
  it('briefly collects messages that must not wait, so that they do not run alone', () => {
    const clock = new ManualClock(0);
    const sizes: number[] = [];
    const batcher = new Batcher({
      size: 100,
      wait: 3_600_000,
      concurrency: 1,
      clock,
      draining: new AbortController().signal,
      attempt: (batch) => (sizes.push(batch.length), new Promise(() => {})),
    });
    const messages = range(6).map(() => ({ beginWait() {}, endWait() {} }) as unknown as HeldMessage);

    batcher.stopWaiting(messages);
    for (const held of messages) void batcher.add(held);
    clock.step(10);

    expect(sizes).toEqual([6]);
  });
});
