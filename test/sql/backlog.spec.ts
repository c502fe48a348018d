import { migrationSql } from 'nest-jetstream/sql';
import { allSettled, publishAll } from '../support/app';
import { describeOnPostgres } from '../support/postgres';
import { gate, range, sorted, until } from '../support/wait';
import { addEffect, allSent, startBoth, startSqlApp, txHandler } from './support';

describeOnPostgres('a staged handler', () => {
  it('acks what it has stored before it runs, and takes no more than its bound', async () => {
    const { nats, db } = await startBoth();
    const release = gate();
    const controller = txHandler('jobs.run', { transactional: 'staged', durable: 'run' }, async ({ tx, payload }) => {
      await release.opened;
      await addEffect(tx, payload);
    });
    await publishAll(nats, 'jobs.run', range(500));
    const { admin } = await startSqlApp(nats, db, { controllers: [controller], sql: { maxBacklog: 40 } });

    await until(async () => (await nats.jsm.consumers.info('JOBS', 'run')).ack_floor.stream_seq >= 40);
    const [{ min: oldestAt }] = await db.query('select min(received_at) from njs_staged');
    expect(await admin.status()).toMatchObject({
      consumers: [{ lag: 460, unsettled: 0 }],
      inbox: { backlog: 40, oldestAt, consumers: [{ consumer: 'run', backlog: 40, oldestAt }] },
    });

    release.open();
    await until(async () => {
      const [{ staged, done }] = await db.query(
        'select (select count(*) from njs_staged)::int as staged, (select count(*) from effects)::int as done',
      );
      expect(staged).toBeLessThanOrEqual(40);
      return done === 500 && staged === 0;
    });
    expect(sorted(await db.effects())).toEqual(range(500));
  });

  it('claims no more large rows than fit in maxBufferedBytes', async () => {
    const { nats, db } = await startBoth();
    const options = { transactional: 'staged', durable: 'run', concurrency: 1 } as const;
    const release = gate();
    const controller = txHandler('jobs.run', options, async ({ tx, payload }) => {
      if (payload.n === 3) await release.opened;
      await addEffect(tx, payload.n);
    });
    const jobs = range(40).map((n) => ({ n, filler: 'x'.repeat(200_000) }));
    await publishAll(nats, 'jobs.run', jobs);
    await startSqlApp(nats, db, { controllers: [controller], maxBufferedBytes: 1024 * 1024 });

    await allSettled(nats);
    await until(async () => (await db.count('effects')) >= 1);
    expect(await db.count('njs_staged where due_at > now()')).toBeLessThanOrEqual(8);
    release.open();
    await until(async () => (await db.count('effects')) === 40);
  });

  it('shares its rows between instances, wakes them, and runs a job that outlasts its claim once', async () => {
    const { nats, db } = await startBoth();
    const runs: number[][] = [[], []];
    const release = gate();
    for (const own of runs) {
      const options = { transactional: 'staged', concurrency: 2, ackWait: '900ms' } as const;
      const controller = txHandler('jobs.run', options, ({ payload }) => own.push(payload) && release.opened);
      await startSqlApp(nats, db, { controllers: [controller], sql: { pollInterval: '1h' } });
    }

    await publishAll(nats, 'jobs.run', range(3));
    await allSettled(nats);
    await until(async () => (await db.count("njs_staged where due_at > received_at + interval '3s'")) === 3);

    expect(sorted(runs.flat())).toEqual(range(3));
    expect(await db.count('njs_staged where deliveries = 1')).toBe(3);
    release.open();
  });

  it('is missed at start when it has left rows: refused under its own name, pointed out under another', async () => {
    const { nats, db } = await startBoth();
    const failing = (options: object) => ({
      controllers: [
        txHandler('jobs.run', { retry: { backoff: ['1h'] }, ...options }, () => Promise.reject(new Error())),
      ],
    });
    const staged = await startSqlApp(nats, db, failing({ transactional: 'staged', durable: 'run' }));
    await publishAll(nats, 'jobs.run', [1, 2]);
    await allSettled(nats);
    await staged.app.close();

    await expect(startSqlApp(nats, db, failing({ durable: 'run' }))).rejects.toThrow('would strand 2 staged');
    const { logs } = await startSqlApp(nats, db, failing({ durable: 'renamed' }));
    expect(logs).toContainEqual(expect.stringContaining('No handler here reads 2 staged message(s) of run'));
  });

  it('drops a duplicate of a message that is still running, without waiting for it', async () => {
    const { nats, db } = await startBoth();
    const [release, runs] = [gate(), [] as number[]];
    const controller = txHandler('jobs.run', { transactional: 'staged' }, ({ payload }) => {
      return runs.push(payload) && release.opened;
    });
    const streams = [{ name: 'JOBS', subjects: ['jobs.>'], duplicate_window: '100ms' }];
    await startSqlApp(nats, db, { controllers: [controller], streams });
    await nats.js.publish('jobs.run', '1', { msgID: 'a' });
    await until(() => runs.length === 1);

    await until(async () => !(await nats.js.publish('jobs.run', '2', { msgID: 'a' })).duplicate);
    await allSettled(nats);

    expect([runs, await db.count('njs_staged')]).toEqual([[1], 1]);
    release.open();
  });
});

describeOnPostgres('retention', () => {
  it.each([false, true])("removes the service's old rows, and nothing else (archive: %s)", async (archive) => {
    const { nats, db } = await startBoth();
    await db.query(`${migrationSql({ schema: db.schema })}
      insert into njs_inbox select 'shop', 'c', 0, n::text, now() - interval '8 days' from generate_series(1, 2500) n;
      insert into njs_inbox values ('shop', 'c', 0, 'young', now() - interval '6 days'), ('other', 'c', 0, 'theirs', '2000-01-01');
      insert into njs_outbox (service, message_id, subject, headers, data, created_at, sent_at, retry_at) values
        ('shop', 'old', 'a', '[]', 'bytes', '2000-01-01', '2000-01-01', null),
        ('shop', 'young', 'a', '[]', '', '2000-01-01', now(), null),
        ('shop', 'unsent', 'a', '[]', '', '2000-01-01', null, now() + interval '1h')`);
    const ids = async (table: string) =>
      (await db.query(`select message_id from ${table} order by 1`)).map((row) => row.message_id);

    await startSqlApp(nats, db, { sql: { archive } });
    await until(async () => (await db.count('njs_inbox')) === 2);

    expect([await ids('njs_inbox'), await ids('njs_outbox')]).toEqual([
      ['theirs', 'young'],
      ['unsent', 'young'],
    ]);
    expect(await db.count('njs_inbox_archive')).toBe(archive ? 2500 : 0);
    expect(await db.query('select data from njs_outbox_archive')).toEqual(
      archive ? [{ data: Buffer.from('bytes') }] : [],
    );
  });

  it('goes on removing rows as they age', async () => {
    const { nats, db } = await startBoth();
    const controller = txHandler('jobs.run', {}, ({ tx, outbox }) => outbox.publish(tx, 'out.a', 1));
    await startSqlApp(nats, db, { controllers: [controller], sql: { retention: '200ms', archive: true } });

    await publishAll(nats, 'jobs.run', [1]);
    await allSettled(nats);
    await allSent(db);

    await until(async () => (await db.count('njs_inbox_archive')) + (await db.count('njs_outbox_archive')) === 2);
    expect((await db.count('njs_inbox')) + (await db.count('njs_outbox'))).toBe(0);
  });
});
