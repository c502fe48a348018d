import { type Starts, takeStarts } from '../../lib/features/rate-limit/rate-window';
import { startHarness } from '../harness/start';
import { refusal } from '../startup/refusal';
import { allSettled, handler, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { range, sorted, until } from '../support/wait';
import { fc } from '../unit/property';

describe('a rate limit', () => {
  it('holds across instances, one of whose clocks is wrong, and spends no attempt or delivery', async () => {
    const nats = await startNats();
    const startedAt: number[] = [];
    const options = { durable: 'run', rateLimit: { max: 10, per: '1s' }, retry: { attempts: 1 } };
    const controllers = [handler('jobs.run', options, () => void startedAt.push(performance.now()))];
    const apps = await Promise.all(range(3).map(() => startApp(nats, { controllers })));
    const { clock } = apps[0]!.app.get(Symbol.for('nest-jetstream.assembly')).control.serverClock;
    apps[0]!.app.get(Symbol.for('nest-jetstream.assembly')).control.serverClock.clock = {
      now: () => clock.now() + 3_600_000,
    };

    const sentAt = performance.now();
    await publishAll(nats, 'jobs.run', range(35));
    await allSettled(nats);

    // No start can be earlier than its turn, however late the others were.
    expect(startedAt.map((at, n) => at - sentAt >= Math.floor(n / 10) * 990)).not.toContain(false);
    expect((await nats.jsm.consumers.info('JOBS', 'run')).delivered.consumer_seq).toBe(35);
  });

  it('leaves the backlog on the server, hands back at shutdown what waits, and holds through a restart', async () => {
    const nats = await startNats();
    const runs: number[] = [];
    const options = { durable: 'run', rateLimit: { max: 3, per: '1h' } };
    const controllers = [handler('jobs.run', options, (n) => void runs.push(n))];
    await publishAll(nats, 'jobs.run', range(100));
    const info = () => nats.jsm.consumers.info('JOBS', 'run');

    const first = await startApp(nats, { controllers });
    await until(async () => (await info()).ack_floor.stream_seq === 3);
    await first.app.close();
    const { delivered } = await info();
    const second = await startApp(nats, { controllers });
    await until(async () => (await info()).delivered.consumer_seq > delivered.consumer_seq);
    await second.app.close();

    expect(sorted(runs)).toEqual([0, 1, 2]);
    expect((await info()).num_pending).toBeGreaterThanOrEqual(88);
    expect([first.errors, second.errors]).toEqual([[], []]);
  });

  it('follows the clock of the harness, and counts retries', async () => {
    const options = { rateLimit: { max: 2, per: '1m' }, retry: { backoff: ['1s'] } };
    const controller = handler(
      'jobs.run',
      options,
      (n, { attempt }) => n + attempt === 1 && Promise.reject(new Error()),
    );
    const harness = await startHarness({ controllers: [controller] });

    const statuses = [];
    for (const n of range(4)) statuses.push((await harness.publish('jobs.run', n))[0]!.status);

    expect(statuses).toEqual(['retrying', 'acked', 'waiting', 'waiting']);
    expect(await harness.advance('59s')).toEqual([]);
    expect(await harness.advance('1s')).toHaveLength(2);
    expect(await harness.advance('1m')).toHaveLength(1);
  });
});

describe('the shared budget', () => {
  it('never grants more than `max` in any period, wastes little, and keeps a small record', () => {
    const steps = fc.array(fc.tuple(fc.nat(300), fc.integer({ min: 1, max: 20 })), { maxLength: 300, size: 'max' });
    const property = fc.property(fc.integer({ min: 1, max: 200 }), steps, (max, requests) => {
      let [now, starts] = [0, [] as Starts];
      const log: number[] = [];
      const within = (period: number) => log.filter((time) => time > now - period).length;
      for (const [pause, wanted] of requests) {
        const taken = takeStarts(starts, { max, per: 1000 }, (now += pause), wanted);
        ({ starts } = taken);
        log.push(...range(taken.granted).map(() => now));
        expect(within(1000)).toBeLessThanOrEqual(max);
        if (taken.granted < wanted) expect(within(1020)).toBeGreaterThanOrEqual(max);
        expect(takeStarts(starts, { max, per: 1000 }, now + taken.reopensIn, 1).granted).toBe(1);
        expect(starts.length).toBeLessThanOrEqual(52);
      }
    });
    fc.assert(property, { numRuns: 40 });
  });
});

describe('options that cannot work together are refused by name', () => {
  const [batch, rateLimit, ordered] = [{ size: 10, wait: 10 }, { max: 1, per: '1s' }, { key: 'id' }];

  it('all at once', async () => {
    const cases = [
      [{ batch, ordered }, '`batch` cannot be combined with `ordered`'],
      [{ batch, rateLimit }, '`batch` cannot be combined with `rateLimit`'],
      [{ batch, maxAckPending: 9 }, '`maxAckPending` is below `batch.size`'],
      [{ batch: { size: 10 } }, '`batch.wait` must be'],
      [{ broadcast: true, idempotency: true }, '`broadcast` cannot be combined with `idempotency`'],
      [{ broadcast: true, startAt: 'first' }, '`broadcast` cannot be combined with `startAt`'],
      [{ rateLimit, ordered }, '`ordered` cannot be combined with `rateLimit`'],
      [{ rateLimit, transactional: 'staged' }, "`rateLimit` cannot be combined with `transactional: 'staged'`"],
      [{ rateLimit: { max: 0, per: '1s' } }, '`rateLimit.max` must be'],
    ] as const;
    const controllers = cases.map(([options], n) => handler(`jobs.${n}.{id}`, options as object, () => {}));

    const message = await refusal(await startNats(), { controllers });

    for (const [, problem] of cases) expect(message).toContain(`TestController.handle: ${problem}`);
  });
});
