import { JetStreamAdmin, NonRetryableError, RetryAfter } from 'nest-jetstream';
import { startHarness } from '../harness/start';
import { CONSUMER, cron, healthOf, NOW, startSystem, statusOf } from './support';

describe.each([
  [undefined, ['04:00']],
  ['skip', []],
  ['all', ['02:00', '03:00', '04:00']],
] as const)('with `missed: %p`, the ticks %j run', (missed, late) => {
  it('after all instances were down', async () => {
    const job = cron('@hourly', { missed });
    const { system, deploy } = await startSystem();
    const first = await deploy(job);
    await system.advance('1h');
    await first.close();
    await system.advance('3h');

    await deploy(job);
    await deploy(job);
    expect(await statusOf(system)).toMatchObject({ cron: { overdueSince: null }, problems: [] });
    await system.advance('1h');

    expect(job.times()).toEqual(['01:00', ...late, '05:00']);
  });

  it('after a tick that waited for its retry', async () => {
    const job = cron('@hourly', { missed }, ({ dueAt }, { attempt }) => {
      if (dueAt.includes('T01') && attempt === 1) throw new RetryAfter('3h30m');
    });
    const { system, deploy } = await startSystem();
    await deploy(job);
    await deploy(job);

    await system.advance('4h');
    expect(await statusOf(system)).toMatchObject({ lag: 0, unsettled: 1, problems: [] });
    await system.advance('1h');

    expect(job.times()).toEqual(['01:00', '01:00', ...late, '05:00']);
  });

  it('after a pause', async () => {
    const job = cron('@hourly', { missed });
    const harness = await startHarness({ controllers: job.controllers }, { now: NOW });
    await harness.advance('1h');
    await harness.get(JetStreamAdmin).pause(CONSUMER);
    await harness.advance('3h');
    expect(await statusOf(harness)).toMatchObject({ paused: true, lag: 0, problems: [] });

    await harness.get(JetStreamAdmin).resume(CONSUMER);
    await harness.advance('1h');

    expect(job.times()).toEqual(['01:00', ...late, '05:00']);
  });
});

it("runs only the newest 1,000 with `missed: 'all'`, in order, and a dead letter holds none back", async () => {
  const job = cron('* * * * *', { missed: 'all' }, ({ dueAt }) => {
    if (dueAt.includes('T12:00')) throw new NonRetryableError('broken');
  });
  const { system, deploy } = await startSystem();
  await (await deploy(job)).close();
  await system.advance('3650d');

  const instance = await deploy(job);

  const last = Date.parse(NOW) + 3650 * 86_400_000;
  expect(job.due.map(Date.parse)).toEqual(Array.from({ length: 1000 }, (_, n) => last - (999 - n) * 60_000));
  expect(instance.deadLetters()).toHaveLength(1);
});

it('runs no past tick on a first deploy, but does run a first tick that was missed', async () => {
  const job = cron('@hourly', { missed: 'all' });
  const { system, deploy } = await startSystem();
  await (await deploy(job)).close();
  expect(job.due).toEqual([]);

  await system.advance('1h');
  await deploy(job);

  expect(job.times()).toEqual(['01:00']);
});

it('warns in health while a tick waits for the last one', async () => {
  const { controllers } = cron('@hourly', { retry: { backoff: ['1d'] } }, () => Promise.reject(new Error('down')));
  const harness = await startHarness({ controllers }, { now: NOW });

  await harness.advance('1h');
  expect(await healthOf(harness)).toEqual({ status: 'up', problems: [], warnings: [] });
  await harness.advance('1h');

  expect(await healthOf(harness)).toMatchObject({
    status: 'up',
    warnings: [expect.stringMatching(/report that was due at 2030-01-01T02:00.* overdue, as the last one .* retry/)],
  });
});
