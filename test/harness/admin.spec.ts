import { JetStreamAdmin, JetStreamHealthIndicator, NonRetryableError } from 'nest-jetstream';
import { handler } from '../support/app';
import { startHarness } from './start';

const consumer = 'run';

async function start(run: (n: number) => unknown) {
  const harness = await startHarness({
    controllers: [handler('jobs.a', { durable: consumer, idempotency: true }, run)],
  });
  return { harness, admin: harness.get(JetStreamAdmin) };
}

describe('an operator in the harness', () => {
  it('redrives a dead letter', async () => {
    let runs = 0;
    const { harness, admin } = await start(() => ++runs < 3 && Promise.reject(new NonRetryableError('broken')));
    await harness.publish('jobs.a');

    for (const letters of [1, 0]) {
      await admin.redrive({ consumer });
      await harness.settle();
      expect(harness.deadLetters()).toHaveLength(letters);
    }
    expect(runs).toBe(3);
  });

  it('groups and counts dead letters, and discards a group', async () => {
    const { harness, admin } = await start((n) =>
      Promise.reject(new NonRetryableError(n ? `Job ${n} failed` : 'Empty')),
    );
    for (const n of [1, 0, 2]) await harness.publish('jobs.a', n);
    const { groups } = await admin.groupDeadLetters();

    expect(await admin.discard({ group: groups[1]!.id, all: true })).toMatchObject({ discarded: 1 });

    expect((await admin.groupDeadLetters()).groups).toMatchObject([{ pattern: 'Job … failed', count: 2 }]);
    expect(await admin.status()).toMatchObject({ deadLetters: 2, consumers: [{ deadLetters: 2 }] });
  });

  it('does not take a spent rate limit for a stall', async () => {
    const controllers = [handler('jobs.a', { rateLimit: { max: 1, per: '1h' } }, () => {})];
    const harness = await startHarness({ controllers });
    const check = async () => (await harness.get(JetStreamHealthIndicator).check()).jetstream.problems;
    await harness.publish('jobs.a');
    await harness.publish('jobs.a');
    await harness.advance('1h');
    await harness.publish('jobs.a');

    await check();
    await harness.advance('59m');

    expect(await check()).toEqual([]);
  });

  it('resets, pauses and resumes a consumer', async () => {
    const { harness, admin } = await start(() => {});
    await harness.publish('jobs.a');

    await admin.reset(consumer, { sequence: 1 });
    expect(await harness.settle()).toMatchObject([{ status: 'duplicate' }]);
    await admin.pause(consumer);
    await admin.reset(consumer, { sequence: 1, reprocess: true });
    expect(await harness.advance('1h')).toEqual([]);
    expect(await harness.get(JetStreamHealthIndicator).check()).toEqual({
      jetstream: { status: 'up', problems: [], warnings: ['Consumer run is paused.'] },
    });
    await admin.resume(consumer);
    expect(await harness.settle()).toMatchObject([{ status: 'acked' }]);
  });
});
