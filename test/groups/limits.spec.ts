import { JetStreamAdmin, JetStreamHealthIndicator, JetStreamPublisher, NonRetryableError } from 'nest-jetstream';
import { defineMessage } from 'nest-jetstream/contracts';
import { z } from 'zod';
import { startHarness } from '../harness/start';
import { handler } from '../support/app';
import { gate, range, sleep } from '../support/wait';
import { CONSUMER, startMetrics } from '../telemetry/support';
import { fc } from '../unit/property';
import { grouped, type Grouping, mostWithin, statusOf } from './support';

const TEN_A_MINUTE = { rateLimit: { max: 10, per: '1m' } };

/** A job is its group's letter and a number. Those in `broken` fail. */
async function start(options: Grouping, work: (job: string, attempt: number) => unknown = () => {}) {
  const [runs, broken, errors] = [[] as string[], new Set<string>(), [] as string[]];
  const controller = grouped(options, async (job, ctx) => {
    runs.push(job);
    await work(job, ctx.attempt);
    if (broken.has(job)) throw new Error(`${job} failed`);
  });
  const harness = await startHarness({ controllers: [controller], onError: ({ message }) => errors.push(message) });
  const publish = (jobs: string[]) =>
    harness.get(JetStreamPublisher).publishMany(jobs.map((data) => ({ subject: `jobs.${data[0]}.run`, data })));
  const send = (...jobs: string[]) => publish(jobs).then(() => harness.settle());
  const admin = harness.get(JetStreamAdmin);
  const runsOf = (key: string) => runs.filter((job) => job[0] === key);
  return { harness, admin, runs, runsOf, broken, errors, publish, send };
}

const jobs = (key: string, count: number) => range(count).map((n) => `${key}${n}`);

describe('a group', () => {
  it('runs at most `concurrency` messages at once, while other groups run too', async () => {
    const running: string[] = [];
    const most = { ofOne: 0, ofAll: 0 };
    const bothRun = gate();
    const { send, runs } = await start({ limits: { concurrency: 3 } }, async (job) => {
      running.push(job);
      most.ofOne = Math.max(most.ofOne, running.filter((each) => each[0] === job[0]).length);
      most.ofAll = Math.max(most.ofAll, running.length);
      if (running.length >= 6) bothRun.open();
      await bothRun.opened;
      await sleep(1);
      running.splice(running.indexOf(job), 1);
    });

    await send(...jobs('a', 12), ...jobs('b', 12));

    expect([most, runs.length]).toEqual([{ ofOne: 3, ofAll: 6 }, 24]);
  });

  it('starts at most `max` in a period, oldest first, and uses no budget of another group', async () => {
    const { harness, send, runsOf, errors } = await start({ limits: TEN_A_MINUTE });

    await send(...jobs('a', 25), ...jobs('b', 10));
    expect([runsOf('a').length, runsOf('b').length]).toEqual([10, 10]);
    await harness.advance(59_999);
    expect(runsOf('a')).toHaveLength(10);
    await harness.advance(1);
    expect(runsOf('a')).toHaveLength(20);
    await harness.advance('1m');

    expect([runsOf('a'), errors]).toEqual([jobs('a', 25), []]);
  });

  it('keeps its rate limit while it has no messages, and so is not in memory', async () => {
    const { harness, send, runs } = await start({ limits: { rateLimit: { max: 1, per: '1h' } } });
    await send('a1');
    await harness.advance('59m');

    expect(await harness.publish('jobs.a.run', 'a2')).toMatchObject([{ status: 'waiting' }]);
    await harness.advance('1m');

    expect(runs).toEqual(['a1', 'a2']);
  });

  it('counts retries and redriven dead letters against its rate limit', async () => {
    const retry = { attempts: 2, backoff: ['1s'] };
    const { harness, admin, send, runs, broken } = await start({ retry, limits: { rateLimit: { max: 1, per: '1m' } } });
    broken.add('a1');
    await send('a1');
    await harness.advance('59s');
    expect(runs).toHaveLength(1);
    expect(await harness.advance('1s')).toMatchObject([{ status: 'dead-lettered', attempt: 2 }]);

    broken.clear();
    await admin.redrive({ consumer: 'run' });
    await harness.advance('59s');
    expect(runs).toHaveLength(2);

    expect(await harness.advance('1s')).toMatchObject([{ status: 'acked' }]);
    expect(harness.deadLetters()).toEqual([]);
  });

  it('takes turns with the others, however many messages it has', async () => {
    const { harness, admin, send, runs } = await start({ concurrency: 1, limits: { partitions: 1 } }, () => sleep(1));
    await admin.pause('run');
    await send(...jobs('a', 30), ...jobs('b', 3), ...jobs('c', 3));

    await admin.resume('run');
    await harness.settle();

    expect(runs.slice(0, 12).filter((job) => job[0] !== 'a')).toEqual(['b0', 'c0', 'b1', 'c1', 'b2', 'c2']);
  });

  it('waits outside the ack window, so a full window holds up no other group', async () => {
    const { send, runsOf, admin } = await start({ maxAckPending: 20, limits: { ...TEN_A_MINUTE, partitions: 1 } });

    await send(...jobs('a', 500), 'b1');

    expect(runsOf('b')).toEqual(['b1']);
    expect(await statusOf({ admin })).toMatchObject({ unsettled: 0, lag: 490, problems: [] });
  });

  it('can be computed from the payload, and a message with no key is a dead letter', async () => {
    const limits = { key: (job: string) => job.slice(1), rateLimit: { max: 1, per: '1m' } };
    const { harness, send, runs } = await start({ limits });

    await send('a1', 'b1', 'a2', 'c');

    expect(runs).toEqual(['a1', 'a2']);
    expect(harness.deadLetters()).toMatchObject([
      { reason: 'invalid', error: { message: expect.stringMatching(/^The group key must be a string/) } },
    ]);
  });
});

describe('a message from the backlog', () => {
  const rateLimit = { max: 1, per: '1m' };

  it('keeps its idempotency key', async () => {
    const idempotency = { key: (job: string) => job.slice(0, 2) };
    const { harness, send, runs } = await start({ idempotency, limits: { rateLimit } });

    await send('a1', 'a2', 'a1 again', 'a2 again', 'a3');
    await harness.advance('5m');

    expect([runs, harness.deadLetters()]).toEqual([['a1', 'a2', 'a3'], []]);
  });

  it("has its contract's output, as its key function has", async () => {
    const schema = z.string().transform((job) => ({ tenant: job[0]!, n: Number(job.slice(1)) }));
    const runs: unknown[] = [];
    const group = { key: ({ tenant }: { tenant: string }) => tenant, rateLimit };
    const contract = defineMessage('jobs.run', { schema });
    const controller = handler(contract as never, { group }, (job, ctx) => runs.push([ctx.key, job.n]));
    const harness = await startHarness({ controllers: [controller] });

    for (const job of ['a1', 'a2', 7, 'b3']) await harness.publish('jobs.run', job);
    await harness.advance('1m');

    expect(runs.join(' ')).toBe('a,1 b,3 a,2');
    expect(harness.deadLetters()).toMatchObject([{ sequence: 3, reason: 'invalid' }]);
  });
});

describe('a failure', () => {
  it('blocks neither its group nor the ack window, and is retried after its backoff', async () => {
    const retry = { attempts: 3, backoff: ['10s', '1h'] };
    const { harness, send, runs, broken } = await start({
      retry,
      maxAckPending: 10,
      limits: { concurrency: 1, partitions: 1 },
    });
    for (const job of jobs('a', 50)) broken.add(job);

    await send(...jobs('a', 51), 'b1');
    expect(runs).toEqual(expect.arrayContaining(['a50', 'b1']));
    expect(await harness.advance(9999)).toEqual([]);
    expect(await harness.advance(1)).toMatchObject(range(50).map(() => ({ status: 'retrying', attempt: 2 })));
    broken.delete('a7');
    await harness.advance('1h');

    expect(harness.deadLetters()).toMatchObject(range(49).map(() => ({ reason: 'exhausted', attempts: 3 })));
    expect(await harness.publish('jobs.a.run', 'a99')).toMatchObject([{ status: 'acked' }]);
  });

  it('that is not retryable is a dead letter, also from the backlog', async () => {
    const { harness, admin, send } = await start({ limits: { rateLimit: { max: 1, per: '1s' } } }, () => {
      throw new NonRetryableError('no');
    });

    await send('a1', 'a2');
    await harness.advance('1s');

    expect(harness.deadLetters().map(({ sequence, reason }) => `${sequence} ${reason}`)).toEqual([
      '1 non-retryable',
      '2 non-retryable',
    ]);
    expect(await statusOf({ admin })).toMatchObject({ lag: 0, groups: { backlog: 0, waitingGroups: 0 } });
  });
});

describe('an operator', () => {
  it('sees the backlogs in the status and the metrics, and a healthy service', async () => {
    const meter = startMetrics();
    const { harness, admin, send } = await start({ limits: { rateLimit: { max: 10, per: '1h' } } });
    await send(...jobs('a', 15), ...jobs('b', 40), 'c1');
    await harness.advance('10m');

    const status = await statusOf({ admin });
    const { value } = await meter.collect();

    const backlogs = [
      { key: 'b', messages: 30 },
      { key: 'a', messages: 5 },
    ];
    expect(status).toMatchObject({ lag: 35, problems: [], groups: { backlog: 35, waitingGroups: 2, backlogs } });
    expect([status.ordered, status.oldestAt]).toEqual([undefined, expect.any(Date)]);
    const gauges = ['group.backlog', 'consumer.lag', 'consumer.oldest_age'];
    const values = gauges.map((name) => Math.round(value(`nest_jetstream.${name}`, { [CONSUMER]: 'run' })));
    expect(values).toEqual([35, 35, 600]);
    expect((await harness.get(JetStreamHealthIndicator).check()).jetstream).toMatchObject({ status: 'up' });
  });

  it('can reset a handler with no copy once its backlogs are empty, and the replay keeps the limits', async () => {
    const { harness, admin, send, runs } = await start({ limits: { ...TEN_A_MINUTE, copy: false } });
    await send(...jobs('a', 12));
    await expect(admin.reset('run', { sequence: 1 })).rejects.toThrow(/has groups with a backlog, such as .a./);
    await harness.advance('1m');

    await admin.reset('run', { sequence: 1 });
    await harness.settle();
    expect(runs).toHaveLength(20);
    await harness.advance('1m');

    expect(runs).toEqual([...jobs('a', 12), ...jobs('a', 12)]);
  });

  it('stops the backlogs too with a pause', async () => {
    const { harness, admin, send, runs } = await start({ limits: TEN_A_MINUTE });
    await send(...jobs('a', 30));

    await admin.pause('run');
    await harness.advance('10m');
    expect(runs).toHaveLength(10);
    await admin.resume('run');
    await harness.settle();

    expect(runs).toHaveLength(20);
  });
});

it('any mix of messages, failures and waits keeps every limit, and finishes each message once', async () => {
  const burst = fc.record({
    key: fc.constantFrom('a', 'b', 'c'),
    failures: fc.array(fc.nat(3), { minLength: 1, maxLength: 12 }),
    ticks: fc.nat(8),
  });
  const limits = fc.record({ concurrency: fc.integer({ min: 1, max: 3 }), max: fc.integer({ min: 2, max: 6 }) });
  const TICK = 250;

  const holds = fc.asyncProperty(limits, fc.array(burst, { maxLength: 6 }), async ({ concurrency, max }, bursts) => {
    const failuresOf = new Map<string, number>();
    const starts: Record<string, number[]> = { a: [], b: [], c: [] };
    const running: Record<string, number> = { a: 0, b: 0, c: 0 };
    let [now, mostRunning] = [0, 0];
    const options = {
      concurrency: 4,
      prefetch: 4,
      retry: { attempts: 3, backoff: [TICK, 3 * TICK] },
      limits: { concurrency, rateLimit: { max, per: 2 * TICK }, partitions: 2 },
    };
    const { harness, admin, send, runs, errors } = await start(options, async (job, attempt) => {
      starts[job[0]!]!.push(now);
      mostRunning = Math.max(mostRunning, ++running[job[0]!]!);
      await new Promise(setImmediate);
      running[job[0]!]!--;
      if (attempt <= failuresOf.get(job)!) throw new Error('failed');
    });
    const tick = () => harness.advance(TICK - 1).then(() => ((now += TICK), harness.advance(1)));

    for (const { key, failures, ticks } of bursts) {
      const names = failures.map((_, index) => `${key}${failuresOf.size + index}`);
      names.forEach((name, index) => failuresOf.set(name, failures[index]!));
      await send(...names);
      for (let count = 0; count < ticks; count++) await tick();
    }
    const expected = [...failuresOf].flatMap(([job, failures]) => range(Math.min(failures + 1, 3)).map(() => job));
    for (let count = 0; runs.length < expected.length && count < 1000; count++) await tick();
    await harness.advance('1m');

    expect([runs.toSorted(), errors]).toEqual([expected.sort(), []]);
    expect(harness.deadLetters()).toHaveLength([...failuresOf.values()].filter((failures) => failures === 3).length);
    expect(mostRunning).toBeLessThanOrEqual(concurrency);
    for (const times of Object.values(starts)) expect(mostWithin(2 * TICK, times)).toBeLessThanOrEqual(max);
    expect(await statusOf({ admin })).toMatchObject({ lag: 0, unsettled: 0, groups: { waitingGroups: 0 } });
    await harness.close();
  });
  await fc.assert(holds, { numRuns: 25 });
});
