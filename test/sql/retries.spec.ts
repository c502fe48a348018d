import { consumer, failing, HOUR, IN_AN_HOUR, noRecordLeft, waiting } from '../operations/retries';
import { publishAll, startApp } from '../support/app';
import { cliFor } from '../support/cli';
import { describeOnPostgres } from '../support/postgres';
import { gate, range, until } from '../support/wait';
import { MODES, startBoth, startSqlApp, STREAMS, txHandler } from './support';

async function startFailed(transactional: (typeof MODES)[number], count = 1) {
  const { nats, db } = await startBoth();
  const job = failing();
  const options = { durable: consumer, transactional, ...IN_AN_HOUR };
  const start = () =>
    startSqlApp(nats, db, { controllers: [txHandler('jobs.a', options, ({ ctx }) => job.run(0, ctx))] });
  const app = await start();
  await publishAll(nats, 'jobs.a', range(count));
  const retries = await waiting(app, count);
  return { nats, db, job, app, start, retries, operator: await startApp(nats, { streams: STREAMS }) };
}

describeOnPostgres('a retry of a transactional handler', () => {
  it.each(MODES)('runs once for several operators with and without the database (%s)', async (mode) => {
    const { nats, db, job, app, start, retries, operator } = await startFailed(mode);
    expect(retries).toMatchObject([{ consumer, stream: 'JOBS', sequence: 1, subject: 'jobs.a', attempts: 1 }]);
    expect(retries[0]!.nextTryAt!.getTime() - Date.now()).toBeGreaterThan(0);
    const second = await start();
    const release = gate();
    Object.assign(job, { isMended: true, blocker: release.opened });

    const answers = await Promise.all(
      [operator, operator, app, second].map(({ admin }) => admin.retryNow(consumer, 1)),
    );
    await until(() => job.runs.length > 1);
    release.open();
    await until(async () => (await db.count('njs_inbox')) === 1 && (await db.count('njs_staged')) === 0);

    expect(answers.filter(Boolean)).toHaveLength(1);
    expect([job.runs, app.errors, second.errors]).toEqual([['1/1', '1/2'], [], []]);
    await noRecordLeft(nats);
  });

  it('leaves a staged row alone while it runs', async () => {
    const { db, job, app } = await startFailed('staged');
    const release = gate();
    job.blocker = release.opened;
    await until(async () => (await db.count(`njs_staged where due_at > now() + interval '${HOUR / 2} ms'`)) === 1);
    await db.query('update njs_staged set due_at = now()');
    await until(() => job.runs.length === 2);

    expect(await app.admin.retryNow(consumer, 1)).toBe(false);
    release.open();
  });

  it('is run by the CLI through a worker, and listed only with the database, if it is staged', async () => {
    const { nats, job, app } = await startFailed('staged', 3);
    const first = await app.admin.listRetries({ limit: 2 });
    const second = await app.admin.listRetries({ limit: 2, after: first.next! });
    expect([first, second]).toMatchObject([
      { retries: [{ sequence: 1 }, { sequence: 2 }] },
      { retries: [{ sequence: 3 }], next: null },
    ]);
    const cli = cliFor(nats);
    job.isMended = true;

    expect(await cli.json('retries list')).toEqual({ retries: [], next: null, unlisted: [consumer] });
    expect(await cli.json('retries run 2 --consumer run')).toMatchObject({ retried: true });

    expect(await waiting(app, 2)).toMatchObject([{ sequence: 1 }, { sequence: 3 }]);
  });

  it('is run through a worker that is still busy with another request', async () => {
    const { db, job, operator } = await startFailed('staged', 2);
    await until(async () => (await db.count(`njs_staged where due_at > now() + interval '${HOUR / 2} ms'`)) === 2);
    job.isMended = true;
    const locker = await db.pool().connect();
    await locker.query('begin; select from njs_staged where sequence = 1 for update');
    const blocked = operator.admin.retryNow(consumer, 1).catch(() => {});
    try {
      await until(() => db.count(`pg_stat_activity where wait_event_type = 'Lock' and query like '%njs_staged%'`));

      expect(await operator.admin.retryNow(consumer, 2)).toBe(true);
    } finally {
      await locker.query('rollback');
      locker.release();
      await blocked;
    }
  });

  it("passes on the worker's error if its database fails", async () => {
    const { db, operator } = await startFailed('staged');
    await db.query('alter table njs_staged rename to moved');

    await expect(operator.admin.retryNow(consumer, 1)).rejects.toThrow(/took the request.*njs_staged/);
  });
});
