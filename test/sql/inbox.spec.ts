import { NonRetryableError } from 'nest-jetstream';
import { pgDatabase } from 'nest-jetstream/sql';
import { allSettled, deadLetters, handler, publishAll, startApp } from '../support/app';
import type { Nats } from '../support/nats-server';
import { type Database, describeOnPostgres } from '../support/postgres';
import { seededRandom } from '../support/random';
import { gate, range, sorted, until } from '../support/wait';
import { addEffect, allSent, MODES, payloads, startBoth, startSqlApp, txHandler } from './support';

async function allProcessed(nats: Nats, db: Database) {
  await allSettled(nats);
  await until(async () => (await db.count('njs_staged')) === 0);
}

/** The stream forgets ids at once, so that duplicates reach the consumer. */
const FORGETFUL = [{ name: 'JOBS', subjects: ['jobs.>'], duplicate_window: '100ms' }];

async function publishTwice(nats: Nats, id: string, payload: unknown) {
  for (const _ of range(2)) {
    await until(async () => !(await nats.js.publish('jobs.run', JSON.stringify(payload), { msgID: id })).duplicate);
  }
}

describeOnPostgres.each(MODES)('transactional: %s', (transactional) => {
  it('commits the effect and the outgoing message together', async () => {
    const { nats, db } = await startBoth();
    const controller = txHandler('jobs.run', { transactional }, async ({ payload, tx, outbox }) => {
      await addEffect(tx, payload);
      await outbox.publish(tx, 'out.done', payload);
    });
    const { errors } = await startSqlApp(nats, db, { controllers: [controller], sql: { pollInterval: '1h' } });

    await publishAll(nats, 'jobs.run', range(300));
    await allProcessed(nats, db);
    await allSent(db);

    expect(sorted(await db.effects())).toEqual(range(300));
    expect(sorted(await payloads(nats))).toEqual(range(300));
    expect(errors).toEqual([]);
  });

  it('rolls a failed attempt back, and retries it after the backoff', async () => {
    const { nats, db } = await startBoth();
    const startedAt: number[] = [];
    const options = { transactional, retry: { backoff: [300] } };
    const controller = txHandler('jobs.run', options, async ({ tx, ctx, outbox }) => {
      startedAt.push(performance.now());
      await addEffect(tx, ctx.attempt);
      await outbox.publish(tx, 'out.done', ctx.attempt);
      if (ctx.attempt < 3) throw new Error('not yet');
    });
    await startSqlApp(nats, db, { controllers: [controller], sql: { pollInterval: '1h' } });

    await publishAll(nats, 'jobs.run', [0]);
    await allProcessed(nats, db);
    await allSent(db);

    expect(await db.effects()).toEqual([3]);
    expect(await payloads(nats)).toEqual([3]);
    expect(startedAt[2]! - startedAt[0]!).toBeGreaterThanOrEqual(590);
  });

  it('makes ordinary dead letters of what fails permanently, and keeps none of its work', async () => {
    const { nats, db } = await startBoth();
    const options = { transactional, retry: { attempts: 2, backoff: [10] } };
    const controller = txHandler('jobs.*', options, async ({ tx, ctx }) => {
      await addEffect(tx, 1);
      throw ctx.subject === 'jobs.bad' ? new NonRetryableError('never') : new Error('down');
    });
    const app = await startSqlApp(nats, db, { controllers: [controller] });

    await nats.js.publish('jobs.flaky', '{"a":1}');
    await nats.js.publish('jobs.bad', '2');
    await nats.js.publish('jobs.garbled', Buffer.from([0xff, 0, 0xfe]));
    const letters = (await deadLetters(app, 3)).sort((a, b) => a.sequence - b.sequence);
    await allProcessed(nats, db);

    expect(letters).toMatchObject([
      { subject: 'jobs.flaky', stream: 'JOBS', reason: 'exhausted', attempts: 2, error: { message: 'down' } },
      { subject: 'jobs.bad', reason: 'non-retryable', attempts: 1 },
      { subject: 'jobs.garbled', reason: 'undecodable' },
    ]);
    expect([...letters[2]!.data]).toEqual([0xff, 0, 0xfe]);
    expect(await db.effects()).toEqual([]);
    expect(await db.count('njs_inbox')).toBe(0);
  });

  it('skips a duplicate that comes after the duplicate window and a restart', async () => {
    const { nats, db } = await startBoth();
    let runs = 0;
    const controllers = [txHandler('jobs.run', { transactional }, ({ tx }) => addEffect(tx, ++runs))];
    for (const _ of range(2)) {
      const { app } = await startSqlApp(nats, db, { controllers, streams: FORGETFUL });
      await publishTwice(nats, 'order-1', 1);
      await allProcessed(nats, db);
      await app.close();
    }

    expect(runs).toBe(1);
    expect(await db.effects()).toEqual([1]);
  });

  it('takes `idempotency.key` for the key, and needs no bucket for it', async () => {
    const { nats, db } = await startBoth();
    const options = { transactional, idempotency: { key: ({ order }: { order: number }) => String(order) } };
    await startSqlApp(nats, db, {
      controllers: [txHandler('jobs.run', options, ({ tx, payload }) => addEffect(tx, payload.order))],
    });

    await publishAll(nats, 'jobs.run', [{ order: 7 }, { order: 7 }, { order: 7 }]);
    await allProcessed(nats, db);
    // An id that looks like a key is no duplicate of it.
    await nats.js.publish('jobs.run', '{"order":8}', { msgID: '7' });
    await allProcessed(nats, db);

    expect(await db.effects()).toEqual([7, 8]);
    expect((await nats.jsm.streams.names().next()).filter((name) => name.includes('idempotency'))).toEqual([]);
  });

  it('keeps ids, subjects and headers as they are, whatever they hold', async () => {
    const { nats, db } = await startBoth();
    const seen: string[][] = [];
    const controller = txHandler('jobs.>', { transactional }, ({ ctx }) => {
      seen.push([ctx.subject, ctx.id]);
    });
    const { errors } = await startSqlApp(nats, db, { controllers: [controller] });
    const random = seededRandom();
    const long = Array.from({ length: 800 }, () => random(36 ** 6).toString(36)).join('');
    const ids = ["'); drop table effects; --", 'a\u0000b', 'a\\u0000b', '\\#1', '注文😀', `${long}1`, `${long}2`];

    const sent = ids.map((id, index) => [`jobs.é"\\'.${index}`, id]);
    for (const [subject, msgID] of sent) await nats.js.publish(subject!, '1', { msgID });
    await allProcessed(nats, db);

    expect(seen.sort()).toEqual(sent);
    expect(errors).toEqual([]);
  });

  it.each([
    ['goes on after a failed statement', 'select 1 / 0', /A statement failed and the handler continued/],
    ['rolls the transaction back itself', 'rollback', /ended its transaction itself/],
  ])('does not take it for a success when the handler %s', async (_, statement, message) => {
    const { nats, db } = await startBoth();
    const controller = txHandler('jobs.run', { transactional, retry: { attempts: 1 } }, async ({ tx }) => {
      await addEffect(tx, 1);
      await tx.query(statement).catch(() => {});
    });
    const app = await startSqlApp(nats, db, { controllers: [controller] });

    await publishAll(nats, 'jobs.run', [1]);

    expect((await deadLetters(app, 1))[0]!.error.message).toMatch(message);
    expect(await db.effects()).toEqual([]);
  });

  it('spends an attempt on a commit that the database refuses', async () => {
    const { nats, db } = await startBoth();
    await db.query('alter table effects add unique (n) deferrable initially deferred');
    const options = { transactional, retry: { attempts: 2, backoff: [10] } };
    const controller = txHandler('jobs.run', options, ({ tx }) => tx.query('insert into effects (n) values (1), (1)'));
    const app = await startSqlApp(nats, db, { controllers: [controller] });

    await publishAll(nats, 'jobs.run', [1]);

    expect(await deadLetters(app, 1)).toMatchObject([
      { attempts: 2, error: { message: expect.stringContaining('duplicate key') } },
    ]);
  });

  it('neither starves nor deadlocks a pool of ten, with three handlers that also query outside `tx`', async () => {
    const { nats, db } = await startBoth();
    let [open, mostOpen] = [0, 0];
    const controllers = range(3).map((n) =>
      txHandler(`jobs.${n}`, { transactional }, async ({ tx, outbox }) => {
        mostOpen = Math.max(mostOpen, ++open);
        await app.pool.query('select pg_sleep(0.01)');
        await addEffect(tx, n);
        await outbox.publish(tx, 'out.done', n);
        open--;
      }),
    );
    const app = await startSqlApp(nats, db, { controllers });

    await Promise.all(range(3).map((n) => publishAll(nats, `jobs.${n}`, range(50))));
    await allProcessed(nats, db);
    await allSent(db);

    expect(await db.count('effects')).toBe(150);
    expect(mostOpen).toBe(5);
  });

  it('commits running work at shutdown, publishes it, and hands back what waits for a connection', async () => {
    const { nats, db } = await startBoth();
    const [release, started] = [gate(), [] as number[]];
    const controllers = range(2).map((n) =>
      txHandler(`jobs.${n}`, { transactional, retry: { attempts: 1 } }, async ({ tx, outbox }) => {
        started.push(n);
        await release.opened;
        await addEffect(tx, n);
        await outbox.publish(tx, 'out.done', n);
      }),
    );
    const options = { controllers, sql: { maxTransactions: 1 } };
    const first = await startSqlApp(nats, db, options);
    await publishAll(nats, 'jobs.0', [0]);
    await until(() => started.length === 1);
    await publishAll(nats, 'jobs.1', [1]);
    const holdsSecond = async () =>
      transactional === 'staged'
        ? (await db.count('njs_staged where deliveries = 1')) === 2
        : (await nats.jsm.consumers.list('JOBS').next()).every((info) => info.num_ack_pending === 1);
    await until(holdsSecond);

    const closed = first.app.close();
    await until(() => first.logs.some((line) => line.includes('Shutting down')));
    release.open();
    await closed;
    await first.pool.end();

    expect(await payloads(nats)).toEqual([0]);
    await startSqlApp(nats, db, options);
    await allProcessed(nats, db);
    expect(await db.effects()).toEqual([0, 1]);
    expect(first.errors).toEqual([]);
  });
});

describeOnPostgres('the inbox', () => {
  it('makes a concurrent duplicate wait, and skips it once the first has committed', async () => {
    const { nats, db } = await startBoth();
    const release = gate();
    let runs = 0;
    const controller = txHandler('jobs.run', {}, async ({ tx }) => {
      await addEffect(tx, ++runs);
      await release.opened;
    });
    await startSqlApp(nats, db, { controllers: [controller], streams: FORGETFUL });

    await publishTwice(nats, 'order-1', 1);
    await until(() => db.count(`pg_stat_activity where wait_event_type = 'Lock' and query like '%${db.schema}%'`));
    expect((await nats.jsm.consumers.list('JOBS').next())[0]!.num_ack_pending).toBe(2);
    release.open();
    await allSettled(nats);

    expect(runs).toBe(1);
  });

  it('runs a duplicate that waited, with no attempt spent however long that took, if the first fails', async () => {
    const { nats, db } = await startBoth();
    const release = gate();
    const controller = txHandler('jobs.run', { retry: { attempts: 1 } }, async ({ tx, ctx }) => {
      await addEffect(tx, ctx.sequence);
      await release.opened;
      if (ctx.sequence === 1) throw new Error('down');
    });
    const { errors } = await startSqlApp(nats, db, { controllers: [controller], streams: FORGETFUL });

    await publishTwice(nats, 'order-1', 1);
    const wait = await until(() =>
      errors.find(({ message }) => message.includes('Another transaction still holds this message')),
    );
    expect(wait.error).toMatchObject({ isWait: true });
    release.open();
    await allSettled(nats);

    expect(await db.effects()).toEqual([2]);
  });

  it('does not run through the backlog while the database is down', async () => {
    const { nats, db } = await startBoth();
    const real = pgDatabase(db.pool());
    const triedAt: number[] = [];
    let isDown = false;
    const transaction: typeof real.transaction = (work) =>
      isDown && triedAt.push(performance.now()) ? Promise.reject(new Error('refused')) : real.transaction(work);
    const sql = { database: { ...real, transaction }, pollInterval: '1h', listen: false };
    await startSqlApp(nats, db, { controllers: [txHandler('jobs.run', {}, () => {})], sql });
    isDown = true;

    await publishAll(nats, 'jobs.run', range(200));
    await until(() => triedAt.length >= 16);

    expect(triedAt[15]! - triedAt[0]!).toBeGreaterThan(900);
  });

  it("leaves the handler the connection's own lock timeout", async () => {
    const { nats, db } = await startBoth();
    let timeout: string | undefined;
    const controller = txHandler('jobs.run', {}, async ({ tx }) => {
      timeout = (await tx.query('show lock_timeout')).rows[0].lock_timeout;
    });
    await startSqlApp(nats, db, { controllers: [controller] });

    await publishAll(nats, 'jobs.run', [1]);

    expect(await until(() => timeout)).toBe('0');
  });

  it('keeps two services apart that share a schema and a consumer name', async () => {
    const { nats, db } = await startBoth();
    for (const [n, service] of ['a', 'b'].entries()) {
      const controller = txHandler(`${service}.run`, { durable: 'run' }, ({ tx }) => addEffect(tx, n));
      const streams = [{ name: service, subjects: [`${service}.>`] }];
      await startSqlApp(nats, db, { service, streams, controllers: [controller] });
      await nats.js.publish(`${service}.run`, '1', { msgID: 'same' });
      await allSettled(nats, service);
    }

    expect(await db.effects()).toEqual([0, 1]);
  });

  it('is not touched by handlers without `transactional`', async () => {
    const { nats, db } = await startBoth();
    const controllers = [handler('jobs.run', {}, () => {})];
    const { pool } = await startSqlApp(nats, db, { controllers, sql: { pollInterval: '1h', listen: false } });
    // A worker counts the backlogs once when it starts.
    const operator = await startApp(nats);
    await until(async () => (await operator.admin.status()).outbox);
    await until(() => pool.idleCount === pool.totalCount);
    let acquired = 0;
    pool.on('acquire', () => acquired++);

    await publishAll(nats, 'jobs.run', range(50));
    await allSettled(nats);

    expect(acquired).toBe(0);
  });
});
