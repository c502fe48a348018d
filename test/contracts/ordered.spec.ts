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
