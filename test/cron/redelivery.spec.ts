import type { ConsumerState } from '../../lib/broker/broker';
import { MemoryBroker } from '../../lib/testing/memory/memory-broker';
import { startHarness } from '../harness/start';
import { onCleanup } from '../support/cleanup';
import { cron, NOW } from './support';

/** Changes what a worker reads about its consumer while a tick is unsettled. */
function whileUnsettled(change: (state: ConsumerState) => ConsumerState) {
  const { consumer } = MemoryBroker.prototype;
  const spy = jest.spyOn(MemoryBroker.prototype, 'consumer');
  onCleanup(() => spy.mockRestore());
  spy.mockImplementation(async function (this: MemoryBroker, ...args) {
    const state = await consumer.apply(this, args);
    return state?.unsettled ? change(state) : state;
  });
}

it('a tick that cannot be checked for a later delivery says so, and runs once it can', async () => {
  const errors: string[] = [];
  const job = cron('@hourly');
  const harness = await startHarness(
    { controllers: job.controllers, onError: ({ message }) => errors.push(message) },
    { now: NOW },
  );
  whileUnsettled((state) => {
    if (errors.length < 5) throw new Error('no answer');
    return state;
  });

  await harness.advance('1h');

  expect(job.times()).toEqual(['01:00']);
  expect(errors).toContain('A tick waits, as its consumer cannot be read: no answer.');
});

it('a tick that was dropped for a later delivery, which nobody received, runs after `ackWait`', async () => {
  const job = cron('@hourly', { ackWait: '5m' });
  const harness = await startHarness({ controllers: job.controllers }, { now: NOW });
  whileUnsettled((state) => ({ ...state, deliveries: Math.max(2, state.deliveries) }));

  await harness.advance('54m');
  expect(job.due).toEqual([]);
  await harness.advance('1h');

  expect(job.times()).toEqual(['01:00', '02:00']);
});
