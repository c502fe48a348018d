import { Cron } from 'croner';
import { MAX_MISSED, Schedule, SKIP_AFTER } from '../../lib/features/cron/schedule';
import { startHarness } from '../harness/start';
import { onCleanup } from '../support/cleanup';
import { range } from '../support/wait';
import { fc } from '../unit/property';
import { cron, NOW, startSystem } from './support';

// In Oslo, 02:00 to 03:00 is skipped at 01:00 UTC on 31 March 2030, and is 00:00 to 02:00 UTC on 27 October.
describe.each([
  ['the skipped hour', '2030-03-30T23:50:00Z'],
  ['the repeated hour', '2030-10-26T23:50:00Z'],
] as const)('in %s', (hour, now) => {
  it.each([
    ['30 2 * * *', { 'the skipped hour': ['01:00'], 'the repeated hour': ['00:30'] }],
    ['15,45 2 * * *', { 'the skipped hour': ['01:00'], 'the repeated hour': ['00:15', '00:45'] }],
    ['0 2,3 * * *', { 'the skipped hour': ['01:00'], 'the repeated hour': ['00:00', '02:00'] }],
    [
      '0 * * * *',
      { 'the skipped hour': ['00:00', '01:00', '02:00'], 'the repeated hour': ['00:00', '01:00', '02:00'] },
    ],
    ['*/30 2 * * *', { 'the skipped hour': [], 'the repeated hour': ['00:00', '00:30', '01:00', '01:30'] }],
  ])('%p runs as documented, although instances restart every 20 minutes', async (expression, expected) => {
    const job = cron(expression, { timeZone: 'Europe/Oslo' });
    const { deploy } = await startSystem(now);

    for (const _ of range(7)) {
      const instance = await deploy(job);
      await instance.advance('20m');
      await instance.close();
    }

    expect(job.times()).toEqual(expected[hour]);
  });
});

it('runs a year of ticks at the local time, once each on two instances', async () => {
  const job = cron('0 3 * * *', { timeZone: ' europe/oslo ' });
  const { system, deploy } = await startSystem();
  await deploy(job);
  await deploy(job);

  await system.advance('365d');

  const local = new Intl.DateTimeFormat('sv', { timeZone: 'Europe/Oslo', timeStyle: 'short' });
  expect([job.due.length, new Set(job.due).size]).toEqual([365, 365]);
  expect(new Set(job.due.map((at) => local.format(new Date(at))))).toEqual(new Set(['03:00']));
});

it('waits for years, and runs at the due millisecond and not before', async () => {
  const job = cron('0 0 29 2 *');
  const harness = await startHarness({ controllers: job.controllers }, { now: new Date(NOW) });

  await harness.advance(Date.parse('2032-02-29T00:00:00Z') - Date.parse(NOW) - 1);
  expect(job.due).toEqual([]);
  await harness.advance(1);

  expect(job.due).toEqual(['2032-02-29T00:00:00.000Z']);
});

it('chooses among missed ticks as a walk through all ticks would, around any change of the clocks', () => {
  const changes = fc.constantFrom(
    ['Europe/Oslo', '2030-03-31T01:00Z'],
    ['Europe/Oslo', '2030-10-27T01:00Z'],
    ['Australia/Lord_Howe', '2030-04-06T15:00Z'],
    ['Australia/Lord_Howe', '2030-10-05T15:30Z'],
    ['Pacific/Chatham', '2030-04-06T14:00Z'],
    ['Pacific/Chatham', '2030-09-28T14:00Z'],
    ['America/Santiago', '2030-04-07T03:00Z'],
    ['America/Santiago', '2030-09-08T04:00Z'],
  );
  const minutes = fc.constantFrom('0', '30', '15,45', '*/20');
  const hours = fc.constantFrom('*', '0', '2', '23', '1-3', '*/2');
  const offset = fc
    .tuple(fc.integer({ min: -16, max: 16 }), fc.constantFrom(-1, 0, 1, SKIP_AFTER, SKIP_AFTER + 1))
    .map(([quarters, millis]) => quarters * 900_000 + millis);

  fc.assert(
    fc.property(changes, minutes, hours, offset, offset, ([timeZone, change], minute, hour, a, b) => {
      const [from, now] = [Date.parse(change) + Math.min(a, b), Date.parse(change) + Math.max(a, b)];
      const scheduleOf = (missed: 'latest' | 'skip') =>
        new Schedule({ expression: `${minute} ${hour} * * *`, timeZone, missed });
      const latest = scheduleOf('latest');
      const all: number[] = [];
      for (let at = latest.after(Date.parse(change) - 5 * 3_600_000); at <= now; at = latest.after(at)) all.push(at);
      const missed = all.filter((at) => at > from);

      expect(latest.toRun(from, now)).toBe(missed.at(-1));
      expect(scheduleOf('skip').toRun(from, now)).toBe(missed.findLast((at) => now - at <= SKIP_AFTER));
    }),
    { numRuns: 100 },
  );
});

describe("with `missed: 'all'`", () => {
  const everySecond = () => new Schedule({ expression: '* * * * * *', timeZone: 'UTC', missed: 'all' });

  it.each([
    [5, 200],
    [86_400, 3 * MAX_MISSED],
  ])('a schedule that stays %i ticks behind does not list the last 1,000 for each tick', (behind, most) => {
    const [next, previous] = [jest.spyOn(Cron.prototype, 'nextRun'), jest.spyOn(Cron.prototype, 'previousRuns')];
    onCleanup(() => [next, previous].forEach((spy) => spy.mockRestore()));
    const schedule = everySecond();

    let handledUpTo = Date.parse(NOW) - behind * 1000;
    for (const second of range(10)) handledUpTo = schedule.toRun(handledUpTo, Date.parse(NOW) + second * 1000)!;

    expect(previous.mock.calls.reduce((sum, [count]) => sum + count, next.mock.calls.length)).toBeLessThan(most);
  });

  it('the oldest of the newest 1,000 is next, whichever way the clock and the last tick have moved', () => {
    const schedule = everySecond();
    const moves = [
      [0, 5],
      [1, 1001],
      [1, 1002],
      [1, 1500],
      [1, 900],
      [1, 3000],
      [2990, 3000],
      [2500, 3001],
      [3500, 3600],
      [3400, 3600],
    ] as const;

    for (const [handled, now] of moves) {
      expect(schedule.toRun(handled * 1000, now * 1000)).toBe(Math.max(handled + 1, now - MAX_MISSED + 1) * 1000);
    }
  });
});
