import { startHarness } from '../harness/start';
import { fc } from '../unit/property';
import { cron, healthOf, startSystem, statusOf } from './support';

it.each([
  ['expression', cron('30 * * * *', { missed: 'all' }), '05:30'],
  ['zone', cron('@hourly', { missed: 'all', timeZone: 'Asia/Kolkata' }), '05:30'],
  ['policy', cron('@hourly', { missed: 'latest' }), '06:00'],
])('a changed %s invents no missed tick', async (_, changed, first) => {
  const { system, deploy } = await startSystem();
  await (await deploy(cron('@hourly', { missed: 'all' }))).close();
  await system.advance('5h');

  await deploy(changed);
  await system.advance('1h');

  expect(changed.times()).toEqual([first]);
});

it('other spacing is no change', async () => {
  const { system, deploy } = await startSystem();
  await (await deploy(cron('0 * * * *'))).close();
  await system.advance('5h');
  const same = cron(' 0  * * * * ');

  await deploy(same);

  expect(same.times()).toEqual(['05:00']);
});

async function rollingDeploy() {
  const ticks: string[] = [];
  const version = (expression: string) => cron(expression, {}, ({ dueAt }) => ticks.push(dueAt.slice(11, 16)));
  const [before, after] = [version('0 * * * *'), version('30 * * * *')];
  const { system, deploy } = await startSystem();
  const old = await deploy(before);
  await system.advance('1h');
  return { system, ticks, old, fresh: await deploy(after), restartOld: () => deploy(before) };
}

it('in a rolling deploy only the new schedule fires, while old instances still run', async () => {
  const { system, ticks, old, fresh } = await rollingDeploy();

  await system.advance('3h');

  expect(ticks).toEqual(['01:00', '01:30', '02:30', '03:30']);
  expect((await statusOf(old)).cron).toMatchObject({ expression: '30 * * * *' });
  expect(await healthOf(old)).toMatchObject({
    status: 'up',
    warnings: [expect.stringContaining("to '30 * * * *' in UTC")],
  });
  expect((await healthOf(fresh)).warnings).toEqual([]);
});

it('after a rollback that restarts nothing, the old schedule returns and loses no tick', async () => {
  const { system, ticks, old, fresh } = await rollingDeploy();
  await system.advance('2h');

  await fresh.close();
  await system.advance('2h');

  expect(ticks).toEqual(['01:00', '01:30', '02:30', '04:00', '05:00']);
  expect(await healthOf(old)).toEqual({ status: 'up', problems: [], warnings: [] });
});

it('the new schedule returns when an old instance that restarted during the deploy has gone', async () => {
  const { system, ticks, old, restartOld } = await rollingDeploy();
  await old.close();
  const restarted = await restartOld();
  await system.advance('1h');

  await restarted.close();
  await system.advance('2h');

  expect(ticks).toEqual(['01:00', '02:00', '02:30', '03:30']);
});

it('a removed schedule fires nothing, and status says how to retire it', async () => {
  const job = cron('@hourly');
  const { system, deploy } = await startSystem();
  const old = await deploy(job);
  await system.advance('1h');
  await old.close();

  await system.advance('1d');

  expect(await statusOf(system)).toMatchObject({
    lag: 0,
    cron: { lastTickAt: new Date('2030-01-01T01:00:00Z'), overdueSince: new Date('2030-01-01T02:00:00Z') },
    problems: [
      expect.stringMatching(
        /overdue.*If the handler was removed, run `nats consumer rm njs1-cron-shop shop-cron-report`/,
      ),
    ],
  });
});

it('an instance with `consume: false` neither ticks nor changes the schedule', async () => {
  const [running, idle] = [cron('0 * * * *'), cron('30 * * * *')];
  const { system, deploy } = await startSystem();
  const worker = await deploy(running);
  await startHarness({ controllers: idle.controllers, consume: false }, { shareBrokerWith: system });
  await system.advance('1h');
  await worker.close();

  await system.advance('1h');

  expect([running.times(), idle.times()]).toEqual([['01:00'], []]);
  expect(await statusOf(system)).toMatchObject({ lag: 0, cron: { expression: '0 * * * *' } });
});

it('through any deploys, ticks only move forward, and the version that remains ticks in the end', async () => {
  const minutes = [0, 20, 30];
  const step = fc.oneof(
    fc.record({ start: fc.constantFrom(...minutes) }),
    fc.record({ stop: fc.nat(3) }),
    fc.record({ wait: fc.constantFrom('10s', '10m', '50m', '3h') }),
  );

  await fc.assert(
    fc.asyncProperty(fc.array(step, { minLength: 4, maxLength: 10 }), async (steps) => {
      const due: string[] = [];
      const { system, deploy } = await startSystem();
      const start = (minute: number) =>
        deploy(cron(`${minute} * * * *`, { missed: 'all' }, ({ dueAt }) => due.push(dueAt)));
      await start(20);
      const others: Awaited<ReturnType<typeof start>>[] = [];
      for (const each of steps) {
        if ('start' in each) others.push(await start(each.start));
        else if ('stop' in each) await others[each.stop]?.close();
        else await system.advance(each.wait);
      }
      for (const other of others) await other.close();
      await system.advance('61m');
      const before = due.length;
      await system.advance('2h');

      expect(due).toEqual([...new Set(due)].sort());
      expect(due.slice(before).map((at) => at.slice(14, 16))).toEqual(['20', '20']);
    }),
    { numRuns: 15 },
  );
});
