import { corrupt, named } from '../records/support';
import { fill, LIMITS } from '../storage/support';
import { handler, publishAll, startApp } from '../support/app';
import { cliFor } from '../support/cli';
import { describeOnPostgres } from '../support/postgres';
import { gate, range, until } from '../support/wait';
import { addFailing, CONTROL, REPORT, reported, startWorker, stored, watched } from './report-support';
import { startBoth, startSqlApp } from './support';

describeOnPostgres('the SQL report', () => {
  it('shows a process with no database, and the CLI, what a worker reads from its own', async () => {
    const { nats, db } = await startBoth();
    const [worker, operator] = [await startWorker(nats, db), await startApp(nats)];
    await publishAll(nats, 'jobs.run', [1, 2, 3]);
    await addFailing(db, 12, 'no stream \x1b[31m');

    const status = await reported(operator, ({ inbox, outbox }) => inbox?.backlog === 3 && outbox?.backlog === 12);
    const { stdout } = await cliFor(nats).run('status --stall-after 1h');

    const own = await worker.admin.status();
    expect([status.inbox, status.outbox]).toEqual([own.inbox, own.outbox]);
    expect(status).toMatchObject({ sqlReportedAt: expect.any(Date), sqlIsStale: false });
    expect(own).not.toHaveProperty('sqlReportedAt');
    await until(async () => (await worker.admin.status({ preferSqlReport: true })).sqlIsStale === false);
    expect(stdout).toMatch(/DEAD LETTERS +STAGED\nTxController.handle +run +0 +3$/m);
    expect(stdout).toMatch(/OLDEST WAITING MESSAGE +AGE\nrun /);
    expect(stdout).toMatch(/^ +outbox +12 +\S+Z +\S+s\n +staged for run +3 /m);
    expect(stdout).toMatch(/^ +1 +out\.1 +1 +3 +no stream \\x1b\[31m$[^]*At least 2 more rows failed/m);
  });

  it('is marked as old once no worker renews it, and a new worker takes it over', async () => {
    const { nats, db } = await startBoth();
    const [worker, operator] = [await startWorker(nats, db), await startApp(nats)];
    await reported(operator, ({ outbox }) => outbox);
    await worker.app.close();
    // A report's life is counted in its intervals.
    await nats.js.publish(REPORT, JSON.stringify({ ...(await stored(nats))!.json<object>(), interval: 10 }));

    expect(await reported(operator, ({ sqlIsStale }) => sqlIsStale)).toMatchObject({ outbox: { backlog: 0 } });
    const { stdout } = await cliFor(nats).run('status');
    expect(stdout).toMatch(/^TxController.handle +run +0 +\?$/m);
    expect(stdout).toMatch(
      /^The SQL backlogs are unknown: no worker has counted them lately\.\nThese figures are OLD/m,
    );

    await addFailing(db, 1);
    await startWorker(nats, db);
    expect(await reported(operator, ({ sqlIsStale }) => !sqlIsStale)).toMatchObject({ outbox: { backlog: 1 } });
  });

  it('says why the database cannot be read, and spares a polling page the error', async () => {
    const { nats, db } = await startBoth();
    const database = watched(db);
    const [worker, operator] = [await startWorker(nats, db, { sql: database.sql }), await startApp(nats)];
    await reported(operator, ({ outbox }) => outbox);
    database.before = () => Promise.reject(new Error('connection refused'));

    const stale = { sqlIsStale: true, sqlError: 'connection refused', outbox: { backlog: 0 } };
    expect(await reported(operator, ({ sqlIsStale }) => sqlIsStale)).toMatchObject(stale);
    expect((await cliFor(nats).run('status')).stdout).toContain('the database could not be read (connection refused)');
    await expect(worker.admin.status()).rejects.toThrow('connection refused');
    expect(await worker.admin.status({ preferSqlReport: true })).toMatchObject({ ...stale, consumers: [{ lag: 0 }] });
  });

  it('holds one connection for itself and one for all pages, and allows a shutdown, while the database hangs', async () => {
    const { nats, db } = await startBoth();
    const database = Object.assign(watched(db), { before: () => new Promise(() => {}) });
    const [worker, operator] = [await startWorker(nats, db, { sql: database.sql }), await startApp(nats)];

    const status = await reported(operator, ({ sqlError }) => sqlError);
    await Promise.all(range(3).map(() => worker.admin.status({ preferSqlReport: true })));
    await worker.app.close();

    expect(status).toMatchObject({ sqlIsStale: true, sqlError: 'the database does not answer' });
    expect([status.outbox, database.counts, worker.errors]).toEqual([undefined, 2, []]);
  });

  it('sends no further statement of a count once the worker has shut down', async () => {
    const { nats, db } = await startBoth();
    const { open, opened } = gate();
    const database = Object.assign(watched(db), { before: () => opened });
    const worker = await startWorker(nats, db, { sql: database.sql });
    await until(() => database.counts > 0);
    await worker.app.close();
    const { sent } = database;

    open();
    await until(() => database.answered > 0);

    expect(database.sent).toBe(sent);
  });

  it("stores neither the password nor the line breaks of the database's error", async () => {
    const { nats, db } = await startBoth();
    const before = () => Promise.reject(new Error('\nNo way to\n  postgres://shop:hunter2@db/shop'));
    await startWorker(nats, db, { sql: Object.assign(watched(db), { before }).sql });

    const error = await until(async () => (await stored(nats))?.json<any>().error);

    expect(error).toBe('No way to postgres://***@db/shop');
  });

  it('takes at most an eighth of a small control bucket', async () => {
    const { nats, db } = await startBoth();
    await startSqlApp(nats, db);
    await addFailing(db, 100, 'e'.repeat(400));
    await startWorker(nats, db, { internalStreams: { maxBytes: 65_536 } });

    const { outbox } = await until(async () => (await stored(nats))?.json<any>().counted);

    expect(outbox.backlog).toBe(100);
    expect(JSON.stringify(outbox).length).toBeLessThanOrEqual(8192);
  });

  it('is counted by one of many instances, and is not written again while nothing changes', async () => {
    const { nats, db } = await startBoth();
    const databases = range(4).map(() => watched(db));
    await Promise.all(databases.map((database) => startWorker(nats, db, { sql: database.sql })));
    const first = (await until(async () => ((await stored(nats))?.json<any>().counted ? stored(nats) : undefined)))!;

    await until(() => databases.some(({ counts }) => counts >= 2));
    const last = (await stored(nats))!;

    expect(databases.filter(({ counts }) => counts > 0)).toHaveLength(1);
    const renewedAfter = last.json<any>().counted.at - first.json<any>().counted.at;
    expect(last.seq === first.seq || renewedAfter > 12_000).toBe(true);
  });

  it.each([
    [1024 * 1024, 100],
    [8192, 1],
  ])('fits a max_payload of %d with long errors, and keeps its totals', async (maxPayload, least) => {
    const { nats, db } = await startBoth(`max_payload: ${maxPayload}`);
    const operator = await startApp(nats);
    await startSqlApp(nats, db);
    await addFailing(db, 150, 'é'.repeat(20_000));
    await startWorker(nats, db);

    const { outbox } = await reported(operator, ({ outbox }) => outbox);

    expect(outbox).toMatchObject({ backlog: 150 });
    expect(outbox!.failing.length).toBeGreaterThanOrEqual(least);
    expect(outbox!.failing[0]).toMatchObject({ row: '1', error: expect.stringMatching(/^é+\.\.\.$/) });
    expect((await stored(nats))!.data.length).toBeLessThan(66_000);
  });

  it('is counted no more often than a long `pollInterval`, and is not trusted for that long', async () => {
    const { nats, db } = await startBoth();
    await startWorker(nats, db, { sql: { pollInterval: '1h' } });
    const operator = await startApp(nats);
    await reported(operator, ({ outbox }) => outbox);
    const report = (await stored(nats))!.json<any>();
    expect(report.interval).toBe(3_600_000);

    report.counted.at -= 600_000;
    await nats.js.publish(REPORT, JSON.stringify(report));

    expect(await operator.admin.status()).toMatchObject({ sqlIsStale: true });
  });

  it('gets the result of a slow count without waiting for a long `pollInterval`', async () => {
    const { nats, db } = await startBoth();
    const { open, opened } = gate();
    const database = Object.assign(watched(db), { before: () => opened });
    await startWorker(nats, db, { sql: { ...database.sql, pollInterval: '1h' } });
    const operator = await startApp(nats);
    await reported(operator, ({ sqlError }) => sqlError);

    open();

    expect(await reported(operator, ({ outbox }) => outbox)).not.toHaveProperty('sqlError');
  });

  it('is ignored while it is corrupt, and a worker replaces it', async () => {
    const { nats, db } = await startBoth();
    const [worker, operator] = [await startWorker(nats, db), await startApp(nats)];
    await reported(operator, ({ outbox }) => outbox);
    await worker.app.close();
    const sequence = await corrupt(nats, CONTROL, REPORT, '{"v":1,"worker":"w","interval":1,"counted":{}}');

    expect(await operator.admin.status()).not.toHaveProperty('outbox');
    expect(await named(operator, CONTROL, sequence)).toMatch(/^The SQL report/);
    await startWorker(nats, db);
    await reported(operator, ({ sqlIsStale }) => sqlIsStale === false);
  });

  it('leaves the storage reserve alone on a full server', async () => {
    const { nats, db } = await startBoth(LIMITS.server(4));
    const database = watched(db);
    const controllers = [handler('out.run', { idempotency: true }, () => {})];
    const worker = await startSqlApp(nats, db, { controllers, sql: database.sql });
    await until(async () => (await stored(nats))?.json<any>().counted);
    const reserve = async () => (await nats.jsm.streams.info('KV_njs1-attempts-shop')).state;
    await fill(nats);
    const [before, { seq }] = [await reserve(), (await stored(nats))!];

    await addFailing(db, 1);
    const { counts } = database;
    await until(() => database.counts >= counts + 2);

    expect(await reserve()).toMatchObject({ messages: 20, last_seq: before.last_seq });
    expect([(await stored(nats))!.seq, worker.errors.filter(({ source }) => source === 'database')]).toEqual([seq, []]);
  });

  it('does not exist for a service with no handler, whose own status still asks its database', async () => {
    const { nats, db } = await startBoth();
    const { admin } = await startSqlApp(nats, db);

    expect(await admin.status({ preferSqlReport: true })).toMatchObject({ outbox: { backlog: 0 } });
    expect(await (await startApp(nats)).admin.status()).not.toHaveProperty('outbox');
    await expect(nats.jsm.streams.info(CONTROL)).rejects.toThrow('not found');
  });
});
