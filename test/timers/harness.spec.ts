import { PGlite } from '@electric-sql/pglite';
import { JetStreamAdmin, JetStreamPublisher } from 'nest-jetstream';
import { JetStreamSqlModule, pgliteDatabase } from 'nest-jetstream/sql';
import { createJetStreamContext } from 'nest-jetstream/testing';
import { BrokerError } from '../../lib/broker/broker';
import { MemoryBroker } from '../../lib/testing/memory/memory-broker';
import { startHarness } from '../harness/start';
import { txHandler } from '../sql/support';
import { onCleanup } from '../support/cleanup';
import { range } from '../support/wait';
import { JOBS, later, recorder } from './support';

async function start(streams: object[] = [JOBS]) {
  const { controller, ...recorded } = recorder({ idempotency: true });
  const harness = await startHarness({ streams: streams as never, controllers: [controller] });
  return { harness, publisher: harness.get(JetStreamPublisher), admin: harness.get(JetStreamAdmin), ...recorded };
}

describe.each([
  ['a declared stream', [JOBS]],
  ['a work queue', [{ ...JOBS, retention: 'workqueue' }]],
  ["another service's stream", []],
])('a timer in the harness, on %s', (_, streams) => {
  it('is debounced, fires by the clock of the test, and runs again when it is set again', async () => {
    const { harness, publisher, admin } = await start(streams);

    expect(await harness.publish('jobs.a', 1, { ...later, id: 'a' })).toMatchObject([{ status: 'waiting' }]);
    await harness.advance('59m');
    const { id } = await publisher.publish('jobs.a', 2, { ...later, id: 'a' });

    expect([await harness.advance('59m'), (await admin.status()).timers]).toMatchObject([[], { waiting: 1 }]);
    expect(await harness.advance('1m')).toMatchObject([{ id, status: 'acked' }]);
    expect(await harness.publish('jobs.a', 3, { timer: 't', id: 'a', delay: 0 })).toMatchObject([{ status: 'acked' }]);
    expect(harness.published()).toMatchObject([2, 3].map((data) => ({ data, timer: 't' })));
  });

  it('can be cancelled until its last millisecond', async () => {
    const { harness, publisher, admin, payloads } = await start(streams);
    await publisher.publishMany(['a', 'b'].map((data) => ({ subject: `jobs.${data}`, data, ...later })));

    await harness.advance(3_599_999);
    expect(await publisher.cancel('jobs.a', 't')).toBe(true);
    await harness.advance(1);

    expect([await publisher.cancel('jobs.b', 't'), payloads()]).toEqual([false, ['b']]);
    expect((await admin.status()).timers).toMatchObject({ waiting: 0 });
  });
});

it("fails the application's timer on `failNextPublish`, and not the test's", async () => {
  const { harness, publisher } = await start();
  harness.failNextPublish('jobs.a');

  await harness.publish('jobs.a', 1, later);

  await expect(publisher.publish('jobs.a', 2, later)).rejects.toMatchObject({ code: 'refused' });
  await harness.advance('1h');
  expect(harness.published()).toMatchObject([{ data: 1 }]);
});

it('sets and cancels a timer through the outbox, and the inbox runs each firing', async () => {
  const pglite = new PGlite();
  onCleanup(() => pglite.close());
  const fired: unknown[] = [];
  const controllers = [
    txHandler('jobs.set', {}, ({ tx, outbox, payload }) =>
      outbox.publish(tx, 'jobs.due', payload, { ...later, id: 'x' }),
    ),
    txHandler('jobs.cancel', {}, ({ tx, outbox }) => outbox.cancel(tx, 'jobs.due', 't')),
    txHandler('jobs.due', {}, ({ payload, ctx }) => fired.push([payload, ctx.timer])),
  ];
  const imports = [JetStreamSqlModule.forRoot({ database: pgliteDatabase(pglite) })];
  const harness = await startHarness({ streams: [JOBS], imports, controllers }, { stallTimeout: '10s' });

  for (const n of range(3)) {
    await harness.publish('jobs.set', n);
    if (n === 1) await harness.publish('jobs.cancel');
    await harness.advance('1h');
  }

  expect(fired).toEqual([0, 2].map((n) => [n, 't']));
});

it('reports the rest of the status when the timers cannot be counted', async () => {
  const { admin } = await start();
  const count = jest.spyOn(MemoryBroker.prototype, 'countSubjects');
  onCleanup(() => count.mockRestore());
  count.mockRejectedValue(new BrokerError('unavailable', 'stream is offline'));

  expect(await admin.status()).toMatchObject({
    consumers: [{ consumer: 'runs' }],
    problems: [expect.stringMatching(/timers could not be counted: stream is offline/)],
  });
});

it('gives a unit test a context with a timer', () => {
  expect([createJetStreamContext({ timer: '50% off' }).timer, createJetStreamContext().timer]).toEqual([
    '50% off',
    undefined,
  ]);
});

describe('the options', () => {
  const year = new Date().getUTCFullYear() + 2;

  it('take `at` as a Date, as an ISO time and as milliseconds', async () => {
    const { publisher, admin } = await start();
    const time = new Date(`${year}-03-01T00:00:00Z`);
    const forms = [time, time.getTime(), time.toISOString(), `${year}-03-01`, `${year}-03-01 02:00+02:00`];

    await publisher.publishMany(forms.map((at) => ({ subject: 'jobs.a', at })));

    expect((await admin.listTimers()).timers.map(({ dueAt }) => dueAt)).toEqual(forms.map(() => time));
  });

  it('are refused with their cause, and then nothing of the batch is sent', async () => {
    const { publisher, admin } = await start();

    for (const [options, reason] of [
      [{ at: new Date(NaN) }, '`at` must be a valid Date'],
      [{ at: 'tomorrow' }, '`at` must be a valid Date'],
      [{ at: null }, '`at` must be a valid Date'],
      [{ at: `${year}-02-30T10:00Z` }, '`at` must be a valid Date'],
      [{ at: 1_900_000_000 }, 'milliseconds since 1970'],
      [{ at: `${year}-03-01T10:00` }, 'time zone'],
      [{ at: '2999-01-01' }, 'within ten years'],
      [{ at: new Date(), delay: 0 }, 'either `delay` or `at`'],
      [{ timer: 't' }, '`timer` needs `delay` or `at`'],
      [{ timer: 't', ttl: '1h' }, '`timer` needs `delay` or `at`'],
      ...['', 7, 'x'.repeat(1025), '\ud800'].map((timer) => [{ timer, delay: 1 }, '`timer` must be']),
      [{ ...later, headers: { 'Nats-Expected-Last-Subject-Sequence': '0' } }, 'cannot be checked'],
    ] as [object, string][]) {
      await expect(
        publisher.publishMany([later, options].map((each) => ({ subject: 'jobs.a', ...each }))),
      ).rejects.toMatchObject({ code: 'invalid', message: expect.stringContaining(reason) });
    }
    await expect(publisher.cancel('jobs.*', 't')).rejects.toThrow('it contains a wildcard');
    await expect(publisher.cancel('jobs.a', undefined as never)).rejects.toThrow('`timer` must be');
    expect((await admin.listTimers()).timers).toEqual([]);
  });
});

describe('the list of timers', () => {
  it('is paged across streams, and filtered', async () => {
    const { publisher, admin } = await start([JOBS, { ...JOBS, name: 'CARTS', subjects: ['carts.>'] }]);
    const subjects = ['carts.1', 'carts.2', 'carts.3', 'jobs.1'];
    await publisher.publishMany(
      subjects.flatMap((subject) => [{ subject }, ...['a', 'b'].map((timer) => ({ subject, timer, delay: 1000 }))]),
    );
    await publisher.cancel('carts.2', 'b');
    const pagesOf = async (query: object) => {
      const pages: string[][] = [];
      for (let after: string | null | undefined; after !== null && pages.length < 10;) {
        const page = await admin.listTimers({ ...query, after });
        pages.push(page.timers.map(({ subject, timer }) => `${subject} ${timer}`));
        after = page.next;
      }
      return pages;
    };

    expect(await pagesOf({ limit: 4 })).toEqual([
      ['carts.1 a', 'carts.1 b', 'carts.2 a', 'carts.3 a'],
      ['carts.3 b', 'jobs.1 a', 'jobs.1 b'],
    ]);
    expect(await pagesOf({ timer: 'b', limit: 1 })).toEqual([['carts.1 b'], ['carts.3 b'], ['jobs.1 b']]);
    expect(await pagesOf({ subject: '*.1', stream: 'JOBS' })).toEqual([['jobs.1 a', 'jobs.1 b']]);
    expect(await pagesOf({ subject: 'carts.3', timer: 'a' })).toEqual([['carts.3 a']]);
    expect((await admin.status()).timers).toEqual({
      waiting: 7,
      streams: [
        { stream: 'CARTS', waiting: 5 },
        { stream: 'JOBS', waiting: 2 },
      ],
    });
  });

  it('names a bad query', async () => {
    const { admin } = await start();

    await expect(admin.listTimers({ limit: 10_001 })).rejects.toThrow('from 1 to 10000');
    await expect(admin.listTimers({ after: '12' })).rejects.toThrow('the `next` of a page');
    await expect(admin.listTimers({ stream: 'JOB' })).rejects.toMatchObject({ code: 'not-found' });
  });
});
