import {
  type CanActivate,
  Controller,
  Injectable,
  type NestInterceptor,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { Payload } from '@nestjs/microservices';
import {
  Codecs,
  type CronTick,
  JetStreamAdmin,
  jetStreamAsyncApi,
  JetStreamCron,
  JetStreamHandler,
  JetStreamModule,
  type JetStreamModuleOptions,
} from 'nest-jetstream';
import { startHarness } from '../harness/start';
import { handler } from '../support/app';
import { CONSUMER, cron, NOW, statusOf } from './support';

const refusalOf = (...args: Parameters<typeof startHarness>) =>
  startHarness(...args).then(
    () => 'It started',
    (error: Error) => error.message,
  );

describe('a mistake fails the start, and names the handler', () => {
  it.each([
    ['* * * *', /five or six fields/],
    ['0 0 0 1 1 * 2035', /five or six fields/],
    ['', /five or six fields/],
    [undefined, /five or six fields.*undefined/],
    ['2035-01-01T00:00:00', /five or six fields/],
    ['0 3:00 * * *', /five or six fields/],
    ['@every 5m', /five or six fields/],
    ['@reboot', /not a nickname. Use @hourly/],
    ['60 * * * *', /is invalid: .*minute: 60\.$/],
    ['0 0 * * MONDAY', /is invalid: .*MONDAY/],
    ['0 0 30 2 *', /never fires/],
    ['0 0 31 4,6 *', /never fires/],
  ])('the expression %p', async (expression, problem) => {
    const message = await refusalOf({ controllers: cron(expression!).controllers });

    expect(message).toContain('Reports.run: the cron expression');
    expect(message).toMatch(problem);
  });

  it.each<[object, RegExp]>([
    [{ timeZone: 'Europe/Olso' }, /`timeZone` must be the name of an IANA time zone.*Olso/],
    [{ timeZone: '+01:00' }, /`timeZone` must be/],
    [{ timeZone: '' }, /`timeZone` must be/],
    [{ timezone: 'UTC' }, /`timezone` is not an option. The options are: name, timeZone/],
    [{ name: undefined }, /`name` must be/],
    [{ name: 'reports.>' }, /`name` must be up to 100 letters/],
    [{ missed: 'never' }, /`missed` must be one of/],
    [{ transactional: 'staged' }, /`transactional` must be true or false.*could overlap/],
    [{ transactional: true }, /`transactional` needs a database/],
    [{ timeout: 'soon' }, /`timeout` must be a duration/],
    [{ idempotency: 'yes' }, /`idempotency` must be/],
    [{ connection: 'eu' }, /`connection` is 'eu', but no JetStreamModule/],
  ])('the options %p', async (options, problem) => {
    const message = await refusalOf({ controllers: cron('@daily', options).controllers });

    expect(message).toContain('Reports.run: ');
    expect(message).toMatch(problem);
  });

  it('each option that makes no sense', async () => {
    const names = 'durable stream bind startAt concurrency prefetch maxAckPending ordered group batch broadcast'
      .concat(' rateLimit circuitBreaker codec messages')
      .split(' ');
    const { controllers } = cron('@daily', Object.fromEntries(names.map((name) => [name, true])));

    const message = await refusalOf({ controllers });

    for (const name of names)
      expect(message).toContain(`Reports.run: \`${name}\` is not an option of @JetStreamCron, as`);
  });

  it('no options, a name that is taken, and a method of a provider', async () => {
    @Controller()
    class Others {
      @JetStreamCron('@hourly', { name: 'report' })
      same() {}
      @JetStreamCron('@hourly', undefined as never)
      bare() {}
    }
    @Injectable()
    class Tasks {
      @JetStreamCron('@hourly', { name: 'task' })
      run() {}
    }

    const message = await refusalOf({ controllers: [...cron('@daily').controllers, Others], providers: [Tasks] });

    expect(message).toContain("Others.same: Reports.run also has the cron `name` 'report'.");
    expect(message).toContain('Others.bare: `name` must be');
    expect(message).toContain('Tasks.run: @JetStreamCron works on controllers only');
  });
});

it.each([
  ['  0 \t 3 * * *\n', '01-01 03:00'],
  ['@daily', '01-02 00:00'],
  [' @Weekly ', '01-06 00:00'],
  ['0/20 * * * *', '01-01 00:20'],
  ['0 0 12 ? * wed', '01-02 12:00'],
  ['0 0 * * 7', '01-06 00:00'],
  ['0 0 L * *', '01-31 00:00'],
  ['0 0 15 * fri', '01-04 00:00'],
  // Each form that `CronExpression` of @nestjs/schedule has.
  ['*/30 * * * * *', '01-01 00:10'],
  ['0 0-23/2 * * *', '01-01 02:00'],
  ['0 01 * * *', '01-01 01:00'],
  ['0 0 * * 6,0', '01-05 00:00'],
  ['0 0 1 */3 *', '04-01 00:00'],
  ['0 */30 9-17 * * *', '01-01 09:00'],
  ['0 30 09 * * 1-5', '01-01 09:30'],
])('%p first fires at %s', async (expression, first) => {
  const job = cron(expression);
  const harness = await startHarness({ controllers: job.controllers }, { now: NOW });

  await harness.advance((await statusOf(harness)).cron!.nextTickAt!.getTime() - Date.parse(NOW));

  expect(job.days()).toEqual([first]);
});

it.each<Partial<JetStreamModuleOptions>>([
  { codec: Codecs.cloudEvents({ source: '/shop' }) },
  { defaults: { codec: Codecs.text, batch: { size: 10, wait: '1s' }, maxAckPending: 1 } },
  { defaults: { ordered: { key: 'orderId' }, startAt: 1000 } },
  { defaults: { rateLimit: { max: 1, per: '1d' } } },
  { defaults: { group: { key: 'tenant' }, circuitBreaker: true } },
  { defaults: { broadcast: true } },
  { defaults: { stream: 'ORDERS', bind: true } },
  { defaults: { idempotency: { key: () => 'the same for every tick' } } },
])('runs as usual in a module with %j', async (options) => {
  const ticks: unknown[] = [];
  const { controllers } = cron('@hourly', {}, (tick, { id }) => ticks.push([tick, id]));
  const harness = await startHarness({ ...options, controllers }, { now: NOW });

  await harness.advance('2h');

  const times = ['2030-01-01T01:00:00.000Z', '2030-01-01T02:00:00.000Z'];
  expect(ticks).toEqual(times.map((dueAt) => [{ name: 'report', dueAt }, `report:${dueAt}`]));
});

it('takes `retry` from the defaults, and a dead letter can be redriven', async () => {
  let isBroken = true;
  const job = cron('@daily', {}, () => isBroken && Promise.reject(new Error('broken')));
  const defaults = { retry: { attempts: 2, backoff: ['1m'] } };
  const harness = await startHarness({ controllers: job.controllers, defaults }, { now: NOW });

  expect(await harness.advance('1d')).toMatchObject([
    { status: 'retrying', delay: 60_000, consumer: CONSUMER, handler: 'Reports.run' },
    { status: 'dead-lettered', attempt: 2 },
  ]);
  isBroken = false;
  await harness.advance('1d');
  await harness.get(JetStreamAdmin).redrive({ consumer: CONSUMER });
  await harness.settle();

  expect(job.days()).toEqual(['01-02 00:00', '01-02 00:00', '01-03 00:00', '01-02 00:00']);
  expect(harness.deadLetters()).toEqual([]);
});

it('aborts a tick at its `timeout`', async () => {
  const { controllers } = cron('@hourly', { timeout: '5m', retry: { attempts: 1 } }, (_, { signal }) => {
    return new Promise((_, reject) => signal.addEventListener('abort', () => reject(signal.reason)));
  });
  const harness = await startHarness({ controllers }, { now: NOW, stallTimeout: '50ms' });

  expect(await harness.advance('54m')).toEqual([]);
  expect(await harness.advance('1m')).toMatchObject([{ status: 'dead-lettered', error: { name: 'TimeoutError' } }]);
});

it('skips a second delivery of a tick with `idempotency`', async () => {
  const job = cron('@hourly', { idempotency: true });
  const harness = await startHarness({ controllers: job.controllers }, { now: NOW });
  const [first] = await harness.advance('1h');

  expect(await harness.redeliver(first!)).toMatchObject([{ status: 'duplicate' }]);
  expect(job.times()).toEqual(['01:00']);
});

it('runs guards and both kinds of interceptor, on a method with two schedules and a subject', async () => {
  const calls: string[] = [];
  const guard: CanActivate = { canActivate: (context) => context.switchToRpc().getData().name !== 'forbidden' };
  const nest: NestInterceptor = { intercept: (_, next) => (calls.push('nest'), next.handle()) };
  @Controller()
  class Reports {
    @UseGuards(guard)
    @UseInterceptors(nest)
    @JetStreamCron('0 1 * * *', { name: 'a', interceptors: [{ intercept: (_, next) => (calls.push('own'), next()) }] })
    @JetStreamCron('0 2 * * *', { name: 'forbidden' })
    @JetStreamHandler('reports.now')
    run(@Payload() tick: CronTick) {
      calls.push(tick.name);
    }
  }
  const harness = await startHarness({ controllers: [Reports] }, { now: NOW });

  expect(await harness.advance('2h')).toMatchObject([{ status: 'acked' }, { reason: 'refused' }]);
  await harness.publish('reports.now', { name: 'by hand' });

  expect(calls).toEqual(['own', 'nest', 'a', 'nest', 'by hand']);
});

it('ticks on a named connection, for the service of that connection', async () => {
  const imports = [JetStreamModule.forRoot({ name: 'eu', service: 'eu-shop' })];
  const { controllers } = cron('@hourly', { connection: 'eu' });
  const harness = await startHarness({ imports, controllers }, { now: NOW });

  expect(await harness.advance('1h')).toMatchObject([{ stream: 'njs1-cron-eu-shop', status: 'acked' }]);
  expect((await harness.get(JetStreamAdmin).status()).consumers).toEqual([]);
});

it('is left out of the AsyncAPI document', async () => {
  const harness = await startHarness({
    controllers: [...cron('@daily').controllers, handler('jobs.run', {}, () => {})],
  });

  const document = await jetStreamAsyncApi(harness.app);

  expect(Object.values(document.channels).map(({ address }) => address)).toEqual(['jobs.run']);
  expect(JSON.stringify(document)).not.toMatch(/cron/i);
});

it("refuses a harness's `now` that is no time, or that is given with a shared clock", async () => {
  const shareBrokerWith = await startHarness({});

  expect(await refusalOf({}, { now: 'tomorrow' })).toContain('`now` must be a Date');
  expect(await refusalOf({}, { now: NOW, shareBrokerWith })).toContain(
    '`now` cannot be combined with `shareBrokerWith`',
  );
});
