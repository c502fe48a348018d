import { startBoth, startSqlApp, txHandler } from '../sql/support';
import { allSettled, handler, startApp } from '../support/app';
import type { Nats } from '../support/nats-server';
import { describeOnPostgres } from '../support/postgres';
import { itWith } from '../support/server-features';
import { range, until } from '../support/wait';
import { obedient, retry, startJobs, statesOf, traceAll, traced } from './trace-support';

const ATTEMPTS = 'KV_njs1-attempts-shop';

/** Waits until the consumer has delivered that far, with that many unsettled messages and attempt records. */
function reached({ jsm }: Nats, expected: { delivered: number; unsettled: number; records: number }) {
  return until(async () => {
    const { delivered, num_ack_pending: unsettled } = await jsm.consumers.info('JOBS', 'run');
    const records = (await jsm.streams.info(ATTEMPTS)).state.messages;
    return (
      delivered.stream_seq === expected.delivered && unsettled === expected.unsettled && records === expected.records
    );
  });
}

/** Returns a function that stores the latest attempt record again, with changes. */
async function lastRecord({ js, jsm }: Nats) {
  const stored = (await jsm.streams.getMessage(ATTEMPTS, { last_by_subj: '$KV.njs1-attempts-shop.>' }))!;
  return (changes: object) => js.publish(stored.subject, JSON.stringify({ ...stored.json<object>(), ...changes }));
}

const statesNow = async (...args: Parameters<typeof traceAll>) => statesOf(await traceAll(...args));

describe('the trace of the messages behind a retry', () => {
  it('calls them settled while hundreds of others wait for a retry', async () => {
    const { nats, admin, publisher } = await startJobs();
    await Promise.all(range(1200).map((n) => publisher.publish(`jobs.${n}`, n % 2 ? 'ok' : 'fail')));
    await reached(nats, { delivered: 1200, unsettled: 600, records: 600 });
    expect(await statesNow(admin, 'jobs.1001')).toEqual(['jobs.1001 settled']);
    expect(await statesNow(admin, 'jobs.1002')).toEqual(['jobs.1002 retrying']);
  });

  itWith('consumerPause')('calls them settled while overdue retries wait for a paused consumer', async () => {
    const { nats, admin, publish, release } = await startJobs({ retry: { attempts: 3, backoff: [100] } });
    await publish('late1', 'ok', 'late2');
    await reached(nats, { delivered: 3, unsettled: 2, records: 0 });
    await admin.pause('run');
    release();
    await publish('next');
    await reached(nats, { delivered: 3, unsettled: 2, records: 2 });
    await until(async () => (await admin.listRetries()).retries.every(({ nextTryAt }) => +nextTryAt! < Date.now()));

    const messages = await traceAll(admin, 'jobs.*');
    expect(messages.map(({ handlers: [first] }) => [first!.state, first!.detail])).toEqual([
      ['retrying', 'Its consumer is paused.'],
      ['settled', undefined],
      ['retrying', 'Its consumer is paused.'],
      ['undelivered', 'Its consumer is paused.'],
    ]);
  });

  it.each(['deleted', 'purged'])('does not count a retry whose message was %s', async (how) => {
    const { nats, admin, publish } = await startJobs();
    await publish('hold1', 'fail', 'hold2', 'ok');
    await reached(nats, { delivered: 4, unsettled: 3, records: 1 });
    if (how === 'deleted') await nats.jsm.streams.deleteMessage('JOBS', 2);
    else await nats.jsm.streams.purge('JOBS', { filter: 'jobs.fail' });
    expect(await statesNow(admin, 'jobs.hold2')).toEqual([expect.stringMatching(/running|unknown/)]);
    expect(await statesNow(admin, 'jobs.ok')).toEqual([expect.stringMatching(/settled|unknown/)]);
  });

  it.each(['deleted', 'purged'])('does not take the next message for the oldest retry that was %s', async (how) => {
    const { nats, admin, publish } = await startJobs();
    await publish('ok1', 'fail', 'ok2', 'hold');
    await reached(nats, { delivered: 4, unsettled: 2, records: 1 });
    if (how === 'deleted') await nats.jsm.streams.deleteMessage('JOBS', 2);
    else await nats.jsm.streams.purge('JOBS', { seq: 3 });
    expect(await statesNow(admin, 'jobs.ok2')).toEqual([expect.stringMatching(/settled|unknown/)]);
    expect(await statesNow(admin, 'jobs.hold')).toEqual([expect.stringMatching(/running|unknown/)]);
  });
});

describe('a trace and the list of retries', () => {
  async function ignoresEarlierRecords(
    first: string,
    startAgain: (app: Awaited<ReturnType<typeof startJobs>>) => Promise<unknown>,
  ) {
    const before = await startJobs();
    const { nats } = before;
    await before.publish('fail1', 'fail2', 'ok');
    await reached(nats, { delivered: 3, unsettled: 2, records: 2 });
    await before.app.close();
    await startAgain({ ...before, admin: (await startApp(nats)).admin });

    const body = obedient();
    const run = (command: string) => body.run(command === 'fail2' ? 'ok' : 'hold');
    const options = { durable: 'run', retry, concurrency: 5, startAt: 1 };
    const { admin } = await startApp(nats, { controllers: [handler('jobs.{id}', options, run)] });
    body.releaseAtEnd();
    await until(() => body.runs.length === 3);
    await reached(nats, { delivered: 3, unsettled: 2, records: 2 });
    expect((await admin.listRetries()).retries).toEqual([]);
    expect(await statesNow(admin, 'jobs.*')).toEqual([`jobs.fail1 ${first}`, 'jobs.fail2 unknown', 'jobs.ok unknown']);
  }

  it('ignore the records of an earlier consumer', () =>
    ignoresEarlierRecords('unknown', ({ nats }) => nats.jsm.consumers.delete('JOBS', 'run')));

  itWith('consumerReset')('ignore the records from before a reset', () =>
    ignoresEarlierRecords('running', ({ admin }) => admin.reset('run')),
  );

  it('give the same next try, also for a hurried retry and for the records of an earlier release', async () => {
    const { nats, app, publish } = await startJobs();
    await publish('fail');
    await reached(nats, { delivered: 1, unsettled: 1, records: 1 });
    await app.close();
    const { admin } = await startApp(nats);
    const rewrite = await lastRecord(nats);
    const nextTry = async () => {
      const { attempts, error, nextTryAt } = (await admin.listRetries()).retries[0]!;
      const shown = (await traceAll(admin, 'jobs.fail'))[0]!.handlers[0]!;
      expect({ nextTryAt: null, ...shown }).toMatchObject({ state: 'retrying', attempts, error, nextTryAt });
      return nextTryAt;
    };

    expect(+(await nextTry())!).toBeGreaterThan(Date.now());
    await admin.retryNow('run', 1);
    expect(+(await nextTry())!).toBeLessThan(Date.now() + 60_000);
    // An earlier release writes no wait, and keeps the one that it finds.
    await rewrite({ retry: undefined });
    expect(await nextTry()).toBeNull();
    await rewrite({ failures: 2 });
    expect(await nextTry()).toBeNull();
  });
});

it('a trace calls a message settled if the count proves that its record was left behind', async () => {
  const { nats, admin, publish } = await startJobs();
  await publish('hold', 'fail');
  await reached(nats, { delivered: 2, unsettled: 2, records: 1 });
  const rewrite = await lastRecord(nats);
  await rewrite({ retry: { at: Date.now(), delay: 0, failures: 1, handBacks: 0 } });
  expect(await statesNow(admin, 'jobs.fail')).toEqual(['jobs.fail retrying']);
  await nats.nc.request('$JS.ACK.JOBS.run.1.2.2.0.0', '+ACK');
  await reached(nats, { delivered: 2, unsettled: 1, records: 1 });
  expect(await statesNow(admin, 'jobs.fail')).toEqual(['jobs.fail settled']);
});

it('a trace does not guess the state of a message whose attempt record is corrupt', async () => {
  const { nats, admin, publish } = await startJobs();
  await publish('fail');
  await reached(nats, { delivered: 1, unsettled: 1, records: 1 });
  const rewrite = await lastRecord(nats);
  await rewrite({ failures: 'many' });
  expect(await admin.trace('jobs.fail')).toMatchObject({
    messages: [{ handlers: [{ state: 'unknown' }] }],
    notes: [expect.stringMatching(/attempt record .*corrupt/)],
  });
});

describeOnPostgres('the trace of a staged message', () => {
  async function startStaged(retention: 'limits' | 'workqueue') {
    const { nats, db } = await startBoth();
    const body = obedient();
    const options = { transactional: 'staged' as const, retry };
    const controllers = [txHandler('jobs.*', options, ({ payload }) => body.run(payload))];
    const streams = [{ name: 'JOBS', subjects: ['jobs.>'], retention }];
    return { nats, ...(await startSqlApp(nats, db, { controllers, streams })) };
  }

  it('shows its retry in the process that has the database', async () => {
    const { nats, admin, publisher } = await startStaged('limits');
    await publisher.publish('jobs.1', 'ok');
    await publisher.publish('jobs.2', 'fail');
    const [, failed] = await traced(admin, 'jobs.*', ['jobs.1 unknown', 'jobs.2 retrying']);
    expect(failed!.handlers[0]).toMatchObject({ attempts: 1, error: { message: 'card declined' } });
    expect(+failed!.handlers[0]!.nextTryAt!).toBeGreaterThan(Date.now() + 60_000);

    const withoutDatabase = await startApp(nats, { streams: [] });
    const [message] = await traced(withoutDatabase.admin, 'jobs.2', ['jobs.2 unknown']);
    expect(message!.handlers[0]!.detail).toMatch(/A trace in the service's own process/);
  });

  it('says that it is not listed once it has left a work queue', async () => {
    const { nats, admin, publisher } = await startStaged('workqueue');
    await publisher.publish('jobs.1', 'fail');
    await allSettled(nats);
    await traced(admin, 'jobs.1', []);
    expect((await admin.trace('jobs.1')).notes).toEqual([expect.stringMatching(/staged .* not listed/)]);
  });
});
