import { Codecs, JetStreamModule, JetStreamPublisher, jetStreamToken } from 'nest-jetstream';
import { defineMessage } from 'nest-jetstream/contracts';
import * as v from 'valibot';
import { z } from 'zod';
import { replies, startWithClient } from '../nest/patterns-app';
import { allSent, payloads, startBoth, startSqlApp, txHandler } from '../sql/support';
import { deadLetters, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { describeOnPostgres } from '../support/postgres';
import { itWith } from '../support/server-features';
import { gate, range, sleep, until } from '../support/wait';
import { failureOf, schemaThatAwaits, typedHandler } from './support';

const Counted = defineMessage('out.{id}', { schema: z.object({ n: z.int() }) });
/** Earlier numbers take longer, so that their checks end in reverse. */
const slowly = (subject: string) => defineMessage(subject, { schema: schemaThatAwaits((n) => sleep(30 - 3 * n)) });

it('checks the payload as a handler will decode it', async () => {
  const { publisher } = await startApp(await startNats());
  const AsDate = defineMessage('jobs.a', { schema: z.object({ at: z.date() }) });
  const Coerced = defineMessage('jobs.b', { schema: z.object({ at: z.coerce.date() }) });
  const Event = defineMessage('jobs.c', { schema: z.object({ source: z.string().optional(), data: z.int() }).loose() });
  const codec = Codecs.cloudEvents({ source: '/shop' });

  await expect(publisher.publish(AsDate.subject(), { at: new Date() })).rejects.toThrow(
    /at: .*received string; JSON carries a date/,
  );
  await expect(publisher.publish(Event.subject(), { type: 't', data: 1.5 }, { codec })).rejects.toThrow(/data: /);
  await publisher.publish(Coerced.subject(), { at: new Date() });
  expect(await publisher.publish(Event.subject(), { type: 't', data: 1 }, { codec })).toMatchObject({ sequence: 2 });
});

it('sends the payload as it was at the call', async () => {
  const nats = await startNats();
  const { publisher } = await startApp(nats);
  const Job = defineMessage('jobs.a', { schema: z.object({ n: z.int() }) });
  const job: any = { n: 1 };

  const published = publisher.publish(Job.subject(), job);
  job.n = 'changed';
  await published;

  expect(await payloads(nats, 'JOBS')).toEqual([{ n: 1 }]);
});

it('limits the error of a large payload with many mistakes', async () => {
  const { publisher } = await startApp(await startNats());
  const List = defineMessage('jobs.a', { schema: z.array(z.int()) });

  const { message } = await failureOf(publisher.publish(List.subject(), Array(100_000).fill('x')));

  expect(message).toMatch(/; 9: .*; and 99990 more$/);
  expect(message.length).toBeLessThan(1000);
});

it('keeps the order of the calls while schemas run, also for plain subjects and batches', async () => {
  const nats = await startNats();
  const { publisher } = await startApp(nats);
  const subject = slowly('jobs.a').subject();

  await Promise.all([
    publisher.publish(subject, 0),
    publisher.publish('jobs.a', 1),
    publisher.publishMany([2, 3].map((data) => ({ subject, data }))),
    publisher.publishMany([{ subject: 'jobs.a', data: 4 }]),
    publisher.publish(subject, 5),
  ]);

  expect(await payloads(nats, 'JOBS')).toEqual(range(6));
});

it('gives up on a schema that does not answer, and never sends its message', async () => {
  const nats = await startNats();
  const { publisher } = await startApp(nats, { publishTimeout: '1s' });
  const { open, opened } = gate();
  const Stuck = defineMessage('jobs.a', { schema: schemaThatAwaits(() => opened) });

  const [error] = await Promise.all([failureOf(publisher.publish(Stuck.subject(), 0)), publisher.publish('jobs.a', 1)]);
  open();
  await publisher.publish(Stuck.subject(), 2);

  expect(error).toMatchObject({ code: 'timeout', message: expect.stringContaining('schema did not answer within 1s') });
  expect(await payloads(nats, 'JOBS')).toEqual([1, 2]);
});

it('gives each schema of a batch the whole `publishTimeout`', async () => {
  const { publisher } = await startApp(await startNats(), { publishTimeout: '2s' });
  const subject = defineMessage('jobs.a', { schema: schemaThatAwaits(() => sleep(250)) }).subject();

  expect(await publisher.publishMany(range(2500).map((data) => ({ subject, data })))).toHaveLength(2500);
});

it("passes on a schema's own error, which says nothing about the payload", async () => {
  const { publisher, client } = await startWithClient(await startNats());
  const outage = new Error('The catalogue is down');
  const subject = defineMessage('jobs.a', { schema: schemaThatAwaits(() => Promise.reject(outage)) }).subject();

  await expect(publisher.publish(subject, 1)).rejects.toBe(outage);
  await expect(replies(client, subject)).rejects.toBe(outage);
});

it("leaves the value out of Valibot's messages", async () => {
  const { publisher } = await startApp(await startNats());
  const schema = v.object({ card: v.pipe(v.string(), v.creditCard()), cvc: v.string(), name: v.string() });
  const card = { card: '4111 1111 1111 1112', cvc: 737, name: null } as any;

  const { message } = await failureOf(publisher.publish(defineMessage('jobs.a', { schema }).subject(), card));

  expect(message).toMatch(/card: .*\[hidden\]; cvc: .*Expected string but received \[hidden\]; name: .*received null$/);
});

it.each([
  ['Zod', z.object({ price: z.union([z.object({ cents: z.int() }), z.object({ total: z.number() })]) })],
  ['Valibot', v.object({ price: v.union([v.object({ cents: v.number() }), v.object({ total: v.number() })]) })],
])('names the fields of each member of a union, with %s', async (_, schema) => {
  const { publisher } = await startApp(await startNats());
  const subject = defineMessage('jobs.a', { schema }).subject();

  await expect(publisher.publish(subject, { price: { cents: '5' } } as any)).rejects.toThrow(
    /: price\.cents: .*; price\.total: /,
  );
});

it('warns once of a subject whose parameter is not filled in', async () => {
  const { publisher, logs } = await startApp(await startNats());

  for (const subject of ['jobs.{"cmd":"sum"}', 'jobs.{id}.placed', 'jobs.{id}']) await publisher.publish(subject);

  expect(logs.filter((line) => line.includes('not filled in'))).toEqual([expect.stringContaining('jobs.{id}.placed')]);
});

it('refuses further messages while 256 MiB wait for their schemas', async () => {
  const { publisher } = await startApp(await startNats());
  const { open, opened } = gate();
  const Stuck = defineMessage('jobs.a', { schema: schemaThatAwaits(() => opened) });
  const first = publisher.publish(Stuck.subject(), 0);
  const body = Buffer.alloc(100 * 1024 * 1024);
  const waiting = range(3).map(() => failureOf(publisher.publish('jobs.a', body)));

  await expect(publisher.publish('jobs.a', 1)).rejects.toMatchObject({ code: 'overloaded' });

  open();
  await Promise.all([first, ...waiting]);
});

it('finishes a publish at shutdown whose schema is still running', async () => {
  const nats = await startNats();
  const { publisher, app } = await startApp(nats);

  const published = publisher.publish(slowly('jobs.a').subject(), -50);
  await app.close();

  expect(await published).toMatchObject({ sequence: 1 });
});

describe('a contract beside other options', () => {
  const Job = defineMessage('jobs.{id}', { schema: z.object({ text: z.string().transform(({ length }) => length) }) });
  const subject = Job.subject({ id: 1 });

  it.each([
    [{ broadcast: true }, {}],
    [{ rateLimit: { max: 1, per: '1s' } }, {}],
    [{ ordered: { key: 'id', versioned: true } }, { version: 1 }],
    [{ codec: Codecs.nestEnvelope }, { codec: Codecs.nestEnvelope }],
  ])('checks a message of nearly 1 MB with %j', async (options, publishOptions) => {
    const seen: unknown[] = [];
    const controllers = [typedHandler(Job, options, (job) => seen.push(job))];
    const { publisher } = await startApp(await startNats(), { controllers });

    await publisher.publish(subject, { text: 'x'.repeat(1e6) }, publishOptions);

    expect(await until(() => seen[0])).toEqual({ text: 1e6 });
  });

  itWith('schedules')('checks a delayed message on a named connection that starts in the background', async () => {
    const nats = await startNats();
    const streams = [{ name: 'JOBS', subjects: ['jobs.>'], allow_msg_schedules: true }];
    const connection = { servers: nats.url };
    const eu = JetStreamModule.forRoot({ name: 'eu', service: 'eu', connect: 'background', connection, streams });
    const seen: unknown[] = [];
    const controllers = [typedHandler(Job, { connection: 'eu' }, (job) => seen.push(job))];
    const { app } = await startApp(nats, { streams: [], imports: [eu], controllers });
    const publisher = app.get<JetStreamPublisher>(jetStreamToken(JetStreamPublisher, 'eu'));

    await expect(publisher.publish(subject, {} as any, { delay: 10 })).rejects.toMatchObject({ code: 'invalid' });
    await publisher.publish(subject, { text: 'abc' }, { delay: 10 });

    expect(await until(() => seen[0])).toEqual({ text: 3 });
  });
});

describeOnPostgres('a contract with a database', () => {
  it('writes no row for an invalid payload, and the others in the order of the calls', async () => {
    const { nats, db } = await startBoth();
    const { outbox } = await startSqlApp(nats, db);
    const subject = slowly('out.a').subject();
    const tx = await db.begin();

    const error = await failureOf(outbox.publish(tx, Counted.subject({ id: 1 }), { n: 0.5 }));
    await Promise.all(range(6).map((n) => outbox.publish(tx, n === 3 ? 'out.a' : subject, n, { key: 'a' })));
    await tx.query('commit');

    expect(error).toMatchObject({ code: 'invalid', message: expect.stringContaining('n: ') });
    await allSent(db);
    expect(await payloads(nats)).toEqual(range(6));
  });

  it.each([true, 'staged'] as const)(
    'gives a transaction that runs again an unchanged payload, with `transactional: %s`',
    async (transactional) => {
      const { nats, db } = await startBoth();
      const Job = defineMessage('jobs.a', { schema: z.object({ n: z.coerce.number() }) });
      await publishAll(nats, 'jobs.a', [{ n: '1' }, { n: 'x' }]);
      const seen: unknown[] = [];
      const options = { transactional, messages: [Job], idempotency: { key: (job: any) => job.n.toFixed() } };
      const job = txHandler('jobs.a', options, async ({ payload, tx }) => {
        if (seen.push(payload.n++) === 1) await tx.query("do $$ begin raise using errcode = '40001'; end $$");
      });

      const app = await startSqlApp(nats, db, { controllers: [job] });

      await until(() => seen.length === 2);
      expect(seen).toEqual([1, 1]);
      expect(await deadLetters(app, 1)).toMatchObject([{ reason: 'invalid', sequence: 2 }]);
    },
  );
});
