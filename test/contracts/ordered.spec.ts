import { JetStreamHealthIndicator } from 'nest-jetstream';
import { defineMessage } from 'nest-jetstream/contracts';
import { z } from 'zod';
import { deadLetters, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { gate, range, sleep, until } from '../support/wait';
import { schemaThatAwaits, typedHandler } from './support';

const byPayload = { ordered: { key: ({ key }: { key: string }) => key } };

it.each([true, false])(
  'keeps the order while schemas of uneven speed precede the key, with `copy: %s`',
  async (copy) => {
    const nats = await startNats();
    const Job = defineMessage('jobs.a', { schema: schemaThatAwaits(({ n }) => n % 7 === 0 && sleep(3)) });
    const jobs = range(300).map((n) => ({ key: `k${n % 3}`, n }));
    await publishAll(nats, 'jobs.a', jobs);
    const seen: typeof jobs = [];

    await startApp(nats, {
      controllers: [typedHandler(Job, { ordered: { ...byPayload.ordered, copy } }, (job) => seen.push(job))],
    });

    await until(() => seen.length === jobs.length);
    const ofEachKey = (all: typeof jobs) => range(3).map((key) => all.filter((job) => job.key === `k${key}`));
    expect(ofEachKey(seen)).toEqual(ofEachKey(jobs));
  },
);

it('reports a schema that holds up the keys, and hands its messages to the next worker', async () => {
  const nats = await startNats();
  const { open, opened } = gate();
  const Job = defineMessage('jobs.a', { schema: schemaThatAwaits(({ n }) => n === 1 && opened) });
  await publishAll(
    nats,
    'jobs.a',
    range(4).map((n) => ({ key: 'k', n })),
  );
  const seen: number[] = [];
  const controllers = () => [typedHandler(Job, byPayload, ({ n }) => seen.push(n))];
  const first = await startApp(nats, { controllers: controllers() });
  const health = first.app.get(JetStreamHealthIndicator);

  await until(async () => (await health.check('nats', { stallAfter: '1s' })).nats!.status === 'down');
  expect((await health.check('nats', { heldTooLong: 1 })).nats.warnings.join()).toContain('jobs.a (sequence 2)');
  await first.app.close();
  expect(seen).toEqual([0]);
  open();
  await startApp(nats, { controllers: controllers() });

  await until(() => seen.length >= 4);
  expect(seen).toEqual(range(4));
});

describe('a schema that fails before the key', () => {
  const jobs = range(3).map((n) => ({ key: 'k', n }));

  async function startWith(before: (job: { n: number }) => unknown, options: object) {
    const nats = await startNats();
    await publishAll(nats, 'jobs.a', jobs);
    const Job = defineMessage('jobs.a', { schema: schemaThatAwaits(before) });
    const seen: number[] = [];
    const controllers = [typedHandler(Job, { ...byPayload, ...options }, ({ n }) => seen.push(n))];
    return { seen, ...(await startApp(nats, { controllers })) };
  }

  it.each([
    ['throws', () => Promise.reject(new Error('The catalogue is down')), 'The catalogue is down'],
    ['hangs', () => gate().opened, 'did not answer within 500ms'],
  ])('is retried in place if it %s, so that the order holds', async (_, fail, logged) => {
    let failures = 2;
    const options = { timeout: '500ms', retry: { backoff: [1] } };

    const { seen, logs } = await startWith(({ n }) => n === 1 && failures-- > 0 && fail(), options);

    await until(() => seen.length === 3);
    expect(seen).toEqual([0, 1, 2]);
    expect(logs.join()).toContain(logged);
  });

  it("is given up after the handler's attempts", async () => {
    const app = await startWith(({ n }) => n === 1 && Promise.reject(new Error('A bug')), {
      retry: { attempts: 2, backoff: [1] },
    });

    expect(await deadLetters(app, 1)).toMatchObject([{ reason: 'exhausted', sequence: 2 }]);
    await until(() => app.seen.length === 2);
  });

  it('is named by the health check while it waits, and does not delay a shutdown', async () => {
    const { app, admin } = await startWith(() => Promise.reject(new Error('Down')), { retry: { backoff: ['1h'] } });
    const health = app.get(JetStreamHealthIndicator);

    const problem = await until(async () => (await health.check('nats', { stallAfter: '1s' })).nats.problems[0]);

    expect(problem).toContain('The schema of jobs.a fails');
    expect(await admin.listDeadLetters()).toEqual([]);
    await app.close();
  });
});

it('runs a freed key while later messages still wait for their schema', async () => {
  const nats = await startNats();
  const gates = [undefined, gate(), gate()];
  const reached: number[] = [];
  const seen: number[] = [];
  let isFixed = false;
  const Job = defineMessage('jobs.a', { schema: schemaThatAwaits(({ n }) => (reached.push(n), gates[n]?.opened)) });
  const run = ({ n }: { n: number }) => (isFixed ? seen.push(n) : Promise.reject(new Error('A bug')));
  const options = { ordered: { ...byPayload.ordered, copy: false }, retry: { attempts: 1 } };
  const start = () => startApp(nats, { controllers: [typedHandler(Job, options, run)] });
  await publishAll(nats, 'jobs.a', [{ key: 'parked', n: 0 }]);
  const first = await start();
  const [letter] = await deadLetters(first, 1);
  await first.app.close();
  isFixed = true;
  await publishAll(nats, 'jobs.a', [{ key: 'other', n: 1 }]);
  const { admin } = await start();
  await until(() => reached.includes(1));
  await publishAll(nats, 'jobs.a', [{ key: 'other', n: 2 }]);
  await until(async () => (await nats.jsm.consumers.list('JOBS').next())[0]!.num_ack_pending === 2);
  gates[1]!.open();

  await admin.redrive({ consumer: letter!.consumer });

  await until(() => seen.includes(0));
  expect(seen).not.toContain(2);
});

describe('an invalid message', () => {
  const Job = defineMessage('jobs.{key}', { schema: z.object({ key: z.string(), n: z.int() }) });

  async function startWith(options: object) {
    const nats = await startNats();
    const seen: number[] = [];
    await publishAll(
      nats,
      'jobs.k',
      [0, 0.5, 1].map((n) => ({ key: 'k', n })),
    );
    return { seen, ...(await startApp(nats, { controllers: [typedHandler(Job, options, ({ n }) => seen.push(n))] })) };
  }

  it('parks a key that is in the subject', async () => {
    const app = await startWith({ ordered: { key: 'key' } });

    expect((await deadLetters(app, 2)).map(({ reason }) => reason)).toEqual(['invalid', 'parked']);
    expect(app.seen).toEqual([0]);
  });

  it('has no key for a key function, and so blocks none', async () => {
    const app = await startWith(byPayload);

    expect(await deadLetters(app, 1)).toMatchObject([{ reason: 'invalid', sequence: 2 }]);
    await until(() => app.seen.length === 2);
    expect(app.seen).toEqual([0, 1]);
  });
});
