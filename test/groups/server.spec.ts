import { JetStreamHealthIndicator } from 'nest-jetstream';
import { addEffect, startBoth, startSqlApp, txHandler } from '../sql/support';
import { allSettled, deadLetters, startApp } from '../support/app';
import { cliFor } from '../support/cli';
import { startNats } from '../support/nats-server';
import { describeOnPostgres } from '../support/postgres';
import { itWith } from '../support/server-features';
import { gate, range, sleep, sorted, until } from '../support/wait';
import { BACKLOG, grouped, ORDER, send, statusOf } from './support';

const ONE_AN_HOUR = { rateLimit: { max: 1, per: '1h' } };

describe.each([
  ['with a copy', { partitions: 2 }],
  ['with no copy', { copy: false }],
])('groups %s', (_, split) => {
  it("serve small tenants that are behind a large one's rate-limited backlog", async () => {
    const nats = await startNats();
    await nats.jsm.streams.add({ name: 'JOBS', subjects: ['jobs.>'] });
    await send(nats, 'large', 1000);
    for (const n of range(64)) await send(nats, `small${n}`, 1);
    const served = new Set<string>();
    const limits = { ...split, rateLimit: { max: 10, per: '1s' } };
    const run = grouped({ prefetch: 200, limits }, (_, ctx) => served.add(ctx.key!));

    const app = await startApp(nats, { controllers: [run] });

    await until(() => served.size === 65);
    await until(async () => (await statusOf(app)).groups!.backlog > 400);
    expect(app.errors).toEqual([]);
  });

  it('serve a small tenant that is behind the slow jobs of a tenant with no limit', async () => {
    const nats = await startNats();
    await nats.jsm.streams.add({ name: 'JOBS', subjects: ['jobs.>'] });
    await send(nats, 'large', 800);
    for (const n of range(8)) await send(nats, `small${n}`, 1);
    const served = new Set<string>();
    const run = grouped({ concurrency: 2, prefetch: 200, limits: split }, (_, ctx) => sleep(200, served.add(ctx.key!)));

    await startApp(nats, { controllers: [run] });

    await until(() => served.size === 9);
  });
});

it('a backlog of 1 MB messages runs whole, and leaves nothing on the server', async () => {
  const nats = await startNats();
  const [done, held] = [[] as number[], gate()];
  const padding = 'x'.repeat(1_000_000);
  const run = grouped({ limits: { concurrency: 2, partitions: 1, maxBytes: 2 ** 26 } }, async (job, ctx) => {
    if (ctx.key === 'large') await held.opened;
    if (job.padding === padding) done.push(job.n);
    else held.open();
  });
  const app = await startApp(nats, { maxBufferedBytes: 8 * 2 ** 20, controllers: [run] });

  await send(nats, 'large', 14, { padding });
  await send(nats, 'small', 1);

  await until(() => done.length === 14);
  await until(async () => (await statusOf(app)).groups!.waitingGroups === 0);
  expect([sorted(done), (await nats.jsm.streams.info(BACKLOG)).state.messages]).toEqual([range(14), 0]);
});

it('a restart with other limits finishes the backlog, and removes the records of the old rate limit', async () => {
  const nats = await startNats();
  const done: number[] = [];
  const start = (limits: object) => startApp(nats, { controllers: [grouped({ limits }, ({ n }) => done.push(n))] });
  const records = async () =>
    (await nats.jsm.streams.info(ORDER, { subjects_filter: '$KV.njs1-order-shop.starts.>' })).state.subjects;
  const first = await start(ONE_AN_HOUR);
  await send(nats, 'a', 100);
  await until(async () => (await statusOf(first)).groups!.backlog === 99);
  await first.app.close();
  expect(await records()).toBeDefined();

  await start({});

  await until(async () => done.length >= 100 && !(await records()));
  expect(sorted(done)).toEqual(range(100));
});

it('a corrupt backlog entry becomes a dead letter, and the rest of its group runs', async () => {
  const nats = await startNats();
  const done: number[] = [];
  const start = (limits: object) => startApp(nats, { controllers: [grouped({ limits }, ({ n }) => done.push(n))] });
  const first = await start(ONE_AN_HOUR);
  await send(nats, 'a', 4);
  await until(async () => (await statusOf(first)).groups!.backlog === 3);
  await first.app.close();
  const { subject } = (await nats.jsm.streams.getMessage(BACKLOG, { seq: 1 }))!;
  await nats.jsm.streams.deleteMessage(BACKLOG, 1);
  await nats.js.publish(subject, '{"n":9}');

  const app = await start({});

  const [letter] = await deadLetters(app, 1);
  expect([letter!.reason, Buffer.from(letter!.data).toString()]).toEqual(['undecodable', '{"n":9}']);
  expect(letter!.error.message).toContain('backlog entry');
  await until(async () => (await statusOf(app)).groups!.waitingGroups === 0);
  expect(done).toHaveLength(3);
});

it('health is down while the backlog can store nothing, and no message is lost', async () => {
  const nats = await startNats();
  const done = new Set<string>();
  const run = grouped({ retry: { backoff: [50] }, maxAckPending: 5, limits: { partitions: 1 } }, ({ n }, ctx) => {
    if (ctx.attempt === 1) throw new Error('not yet');
    done.add(n);
  });
  const app = await startApp(nats, { controllers: [run] });
  const problems = async () =>
    (await app.app.get(JetStreamHealthIndicator).check('js', { stallAfter: 500 })).js.problems.join();
  await nats.jsm.streams.update(BACKLOG, { max_msg_size: 1 });

  await send(nats, 'a', 20);

  await until(async () => /stalled.*size/.test(await problems()));
  await nats.jsm.streams.update(BACKLOG, { max_msg_size: -1 });
  await until(async () => done.size === 20 && (await problems()) === '');
});

it('a full backlog keeps neither its worker from stopping nor the next one from emptying it', async () => {
  const nats = await startNats();
  const done: number[] = [];
  const start = (limits: object) => {
    const run = grouped({ limits: { ...limits, partitions: 1 } }, ({ n }) => done.push(n));
    return startApp(nats, { shutdownTimeout: '40s', controllers: [run] });
  };
  const first = await start(ONE_AN_HOUR);
  await nats.jsm.streams.update(BACKLOG, { max_msgs: 10 });
  await send(nats, 'a', 20);
  await until(() => first.errors.some(({ message }) => message.includes('maximum messages')));

  let isClosed = false;
  void first.app.close().then(() => (isClosed = true));
  await until(() => isClosed);
  await start({});

  await until(() => done.length >= 20);
  expect(sorted(done)).toEqual(range(20));
});

itWith('consumerReset')('a message that a lost worker had stored and not acked runs once', async () => {
  const nats = await startNats();
  const done: number[] = [];
  const start = (limits: object) =>
    startApp(nats, { controllers: [grouped({ limits: { ...limits, copy: false } }, ({ n }) => done.push(n))] });
  const first = await start(ONE_AN_HOUR);
  await send(nats, 'a', 5);
  await until(async () => (await statusOf(first)).groups!.backlog === 4 && done.length === 1);
  await first.app.close();
  // This leaves the last two of the backlog unsettled, and one more message that is not in it.
  await send(nats, 'a', 1, { n: 5 });
  await nats.jsm.consumers.reset('JOBS', 'run', 4);
  const consumer = await nats.js.consumers.get('JOBS', 'run');
  const messages = [];
  for await (const message of await consumer.fetch({ max_messages: 3 })) messages.push(message);
  for (const message of messages) message.nak();

  const next = await start({});

  await allSettled(nats);
  await until(async () => (await statusOf(next)).groups!.waitingGroups === 0);
  expect([sorted(done), next.errors]).toEqual([range(6), []]);
});

it('a message that cannot be stored because the backlog stream is gone is not lost', async () => {
  const nats = await startNats();
  const done: number[] = [];
  const run = grouped({ retry: { backoff: [10] }, limits: { partitions: 1 } }, ({ n }, ctx) => {
    if (ctx.attempt === 1) throw new Error('not yet');
    done.push(n);
  });
  await startApp(nats, { controllers: [run] });
  await nats.jsm.streams.delete(BACKLOG);

  await send(nats, 'a', 3);

  await until(() => done.length >= 3);
  expect(sorted(done)).toEqual(range(3));
});

describe.each([
  ['with no copy', { copy: false }, it],
  ['with a copy', { partitions: 1 }, itWith('durableSourcing')],
])('on a work queue %s', (_, split, test) => {
  test('a backlog has the only copy of its messages, and the next worker runs them', async () => {
    const nats = await startNats();
    const done: number[] = [];
    const start = (limits: object) =>
      startApp(nats, {
        streams: [{ name: 'JOBS', subjects: ['jobs.>'], retention: 'workqueue' }],
        controllers: [grouped({ limits: { ...split, ...limits } }, ({ n }) => done.push(n))],
      });
    const first = await start(ONE_AN_HOUR);
    await send(nats, 'a', 5);
    await until(async () => (await statusOf(first)).groups!.backlog === 4 && done.length === 1);
    await until(async () => (await nats.jsm.streams.info('JOBS')).state.messages === 0);
    await first.app.close();

    await start({});

    await until(() => done.length >= 5);
    expect(sorted(done)).toEqual(range(5));
  });
});

it('the CLI shows the backlogs, and a problem once no worker runs them', async () => {
  const nats = await startNats();
  const operator = await startApp(nats);
  const worker = await startApp(nats, { controllers: [grouped({ limits: ONE_AN_HOUR }, () => {})] });
  await send(nats, 'acme', 8);
  await until(async () => (await statusOf(operator)).groups!.backlog === 7);
  await until(async () => (await statusOf(operator)).unsettled === 0);

  const { stdout } = await cliFor(nats).run('status');
  expect(stdout).toMatch(/run has groups. Groups waiting: 1. Messages in backlogs: 7.[^]*acme +7/);
  expect((await statusOf(operator, 1)).problems).toEqual([]);
  await worker.app.close();

  const problem = await until(async () => (await statusOf(operator, 100)).problems.at(-1));
  expect(problem).toMatch(/7 message\(s\) wait in its groups' backlogs, and no worker/);
});

it('the status has a problem if a backlog has lost its record, so that no worker reads it', async () => {
  const nats = await startNats();
  const start = () => startApp(nats, { controllers: [grouped({ limits: ONE_AN_HOUR }, () => {})] });
  const first = await start();
  await send(nats, 'acme', 3);
  await until(async () => (await statusOf(first)).groups!.backlog === 2);
  await first.app.close();
  await nats.jsm.streams.delete(ORDER);

  const { problems } = await statusOf(await start());

  expect(problems).toContainEqual(expect.stringMatching(/backlog of the group .acme., because its record/));
});

describeOnPostgres('with `transactional`', () => {
  it('each message commits once, and the rate limit holds after a wait for a transaction', async () => {
    const { nats, db } = await startBoth();
    const [starts, held] = [[] as number[], gate()];
    const group = { key: 'key', rateLimit: { max: 2, per: 300 } };
    const run = txHandler('jobs.{key}.run', { group, retry: { backoff: [10] } }, async ({ payload, tx, ctx }) => {
      starts.push(performance.now());
      await addEffect(tx, payload.n);
      if (payload.n === 3 && ctx.attempt === 1) throw new Error('not yet');
    });
    let isBlocking = false;
    const blocker = txHandler('jobs.block', {}, () => ((isBlocking = true), held.opened));
    await startSqlApp(nats, db, { sql: { maxTransactions: 1 }, controllers: [run, blocker] });
    await nats.js.publish('jobs.block', '1');
    await until(() => isBlocking);

    await send(nats, 'a', 6);
    await until(async () => (await nats.jsm.streams.info(BACKLOG)).state.messages > 0);
    await sleep(300);
    const openedAt = performance.now();
    held.open();

    await until(async () => (await db.count('effects')) === 6 && starts.length === 7);
    // The handler's own clock is read after BEGIN, so only the time since the wait ended is exact.
    expect(starts.map((at, index) => at - openedAt >= 300 * Math.floor(index / 2))).not.toContain(false);
  });
});
