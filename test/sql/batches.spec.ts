import { AsyncLocalStorage } from 'node:async_hooks';
import { BadRequestException, Controller } from '@nestjs/common';
import { Payload } from '@nestjs/microservices';
import { type DeliveryInterceptor, JetStreamHandler, NonRetryableError, RetryAfter } from 'nest-jetstream';
import { pgDatabase, type SqlDatabase, Tx } from 'nest-jetstream/sql';
import { allSettled, deadLetters, publishAll } from '../support/app';
import { type Database, describeOnPostgres } from '../support/postgres';
import { type Command, startProxy } from '../support/proxy';
import { itWith } from '../support/server-features';
import { gate, range, sorted, until } from '../support/wait';
import {
  addEffects,
  addInboxRows,
  batchHandler,
  BY_NUMBER,
  committed,
  full,
  startBatches,
  waitingForLocks,
} from './batch-support';
import { addEffect, allSent, payloads, startBoth, startSqlApp, STREAMS, txHandler } from './support';

const lettersOf = async ({ admin }: Pick<Awaited<ReturnType<typeof startSqlApp>>, 'admin'>) =>
  (await admin.listDeadLetters())
    .sort((a, b) => a.sequence - b.sequence)
    .map(({ sequence, reason, error }) => ({ sequence, reason, message: error.message }));

describeOnPostgres('a transactional batch', () => {
  it('commits its inbox rows, effects and outgoing messages in one transaction, with one statement of its own', async () => {
    const statements: string[] = [];
    const app = await startBatches(
      full(50),
      range(100),
      async (run) => {
        await addEffects(run);
        for (const n of run.items) await run.outbox.publish(run.tx, 'out.done', n);
      },
      (db) => {
        const real = pgDatabase(db.pool());
        const query: SqlDatabase['query'] = (...args) => (statements.push(args[0]), real.query(...args));
        return { sql: { database: { ...real, query }, pollInterval: '1h' } };
      },
    );

    await allSettled(app.nats);
    await allSent(app.db);

    const writers = async (table: string) =>
      app.db.query(`select xmin::text, count(*)::int from ${table} group by 1 order by 1`);
    expect(await writers('njs_inbox')).toMatchObject([{ count: 50 }, { count: 50 }]);
    expect(await writers('effects')).toEqual(await writers('njs_inbox'));
    expect(sorted(await payloads(app.nats))).toEqual(range(100));
    expect(statements.filter((sql) => /insert into \S+njs_inbox /.test(sql))).toHaveLength(2);
    expect(app.errors).toEqual([]);
  });

  it('commits without its wait when `maxBufferedBytes` has no room for the rest', async () => {
    const backlog = range(20).map((n) => ({ n, padding: 'x'.repeat(1_000_000) }));
    const app = await startBatches(
      full(100),
      backlog,
      ({ tx, items }) => addEffects({ tx, items: items.map((item: any) => item.n) }),
      () => ({ maxBufferedBytes: 5_000_000 }),
    );

    await until(async () => (await app.db.count('effects')) >= 15);

    expect((await committed(app.db)).slice(0, 15)).toEqual(range(15));
  });

  it('leaves out duplicates, tells interceptors of them, and is not called with none left', async () => {
    let duplicates = 0;
    const counter: DeliveryInterceptor = {
      async intercept(_, next) {
        const outcome = await next();
        if (outcome.kind === 'ack' && outcome.duplicate) duplicates++;
        return outcome;
      },
    };
    const options = { ...full(4), ...BY_NUMBER, concurrency: 1, interceptors: [counter] };
    const app = await startBatches(options, [3, 1, 3, 2, 2, 5, 1, 4, 1, 2, 3, 4]);

    await allSettled(app.nats);

    expect(app.calls).toEqual([
      [3, 1, 2],
      [5, 4],
    ]);
    expect([await committed(app.db), duplicates]).toEqual([[1, 2, 3, 4, 5], 7]);
  });

  it('shares its inbox with a handler of single messages, whatever the ids hold', async () => {
    const { nats, db } = await startBoth();
    const long = 'x'.repeat(3000);
    const ids = ["'); --", 'a\u0000b', 'a\\u0000b', '\\#1', '注文😀', '"{a,b}"', 'NULL', `${long}1`, `${long}2`, 'z'];
    const single = txHandler('jobs.run', { durable: 'run' }, ({ tx, payload }) => addEffect(tx, payload));
    const streams = [{ name: 'JOBS', subjects: ['jobs.>'], duplicate_window: '100ms' }];
    const runWith = async (controller: typeof single, count: number) => {
      const { app } = await startSqlApp(nats, db, { controllers: [controller], streams });
      for (const n of range(count)) {
        await until(async () => !(await nats.js.publish('jobs.run', String(n), { msgID: ids[n]! })).duplicate);
      }
      await allSettled(nats);
      await app.close();
    };

    await runWith(single, 5);
    await runWith(batchHandler(full(10), addEffects), 10);
    await runWith(single, 10);

    expect(await committed(db)).toEqual(range(10));
  });

  it('rolls back and splits after a throw, even what it had acked, so that only the guilty fail', async () => {
    const app = await startBatches(full(16), range(16), async ({ items, tx, batch, outbox }) => {
      for (const [index, n] of items.entries()) {
        await addEffect(tx, n);
        await outbox.publish(tx, 'out.done', n);
        if (n === 3 || n === 12) throw new Error(`bad ${n}`);
        batch.ack(index);
      }
    });

    await allSettled(app.nats);
    await allSent(app.db);

    const good = range(16).filter((n) => n !== 3 && n !== 12);
    expect([await committed(app.db), sorted(await payloads(app.nats))]).toEqual([good, good]);
    expect(await lettersOf(app)).toMatchObject([{ message: 'bad 3' }, { message: 'bad 12' }]);
    expect(await app.db.count('njs_inbox')).toBe(14);
  });

  it('is rolled back and retried whole after RetryAfter', async () => {
    const app = await startBatches({ ...full(4), retry: { attempts: 2 } }, range(4), async (run) => {
      await addEffects(run);
      if (run.batch.messages[0]!.attempt === 1) throw new RetryAfter(10);
    });

    await allSettled(app.nats);

    expect([app.calls.map(sorted), await committed(app.db)]).toEqual([[range(4), range(4)], range(4)]);
  });

  it('dead-letters alone what cannot be decoded, has no key, or is rejected by a pipe', async () => {
    const { nats, db } = await startBoth();
    const pipe = {
      transform: (items: number[]) => (items.includes(2) ? Promise.reject(new BadRequestException()) : items),
    };
    @Controller()
    class Jobs {
      @JetStreamHandler('jobs.run', { transactional: true, ...full(3), idempotency: { key: (key: string) => key } })
      run(@Payload(pipe) items: number[], @Tx() tx: unknown) {
        return addEffects({ tx, items });
      }
    }
    const app = await startSqlApp(nats, db, { controllers: [Jobs] });

    for (const body of ['1', '{', 'null', '2', '3']) await nats.js.publish('jobs.run', body);
    await allSettled(nats);

    expect((await lettersOf(app)).map(({ reason }) => reason)).toEqual(['undecodable', 'non-retryable', 'invalid']);
    expect([await committed(db), await db.count('njs_inbox')]).toEqual([[1, 3], 2]);
  });

  it('runs in the async context that the adapter gives its transaction', async () => {
    const current = new AsyncLocalStorage<unknown>();
    const app = await startBatches(
      full(2),
      range(2),
      ({ items }) => addEffects({ items, tx: current.getStore() }),
      (db) => {
        const real = pgDatabase(db.pool());
        const transaction: SqlDatabase['transaction'] = (work) => real.transaction((tx) => current.run(tx, work, tx));
        return { sql: { database: { ...real, transaction } } };
      },
    );

    await allSettled(app.nats);

    expect(await committed(app.db)).toEqual([0, 1]);
  });

  it.each([
    [{ transactional: 'staged' }, "`batch` cannot be combined with `transactional: 'staged'`"],
    [{ rateLimit: { max: 1, per: '1s' } }, '`batch` cannot be combined with `rateLimit`'],
  ] as const)('is refused with %j', async (options, message) => {
    await expect(startBatches({ ...full(2), ...options }, [])).rejects.toThrow(message);
  });
});

describeOnPostgres('the messages that a transactional batch publishes together', () => {
  const recording = (statements: string[]) => (db: Database) => {
    const real = pgDatabase(db.pool());
    const query: SqlDatabase['query'] = (sql, ...rest) => {
      if (/insert into \S+njs_outbox /.test(sql)) statements.push(sql);
      return real.query(sql, ...rest);
    };
    return { sql: { database: { ...real, query } } };
  };

  it('share a statement, and are stored in order, exactly as they would be one by one', async () => {
    const statements: string[] = [];
    const texts = ["'); --", 'a\u0000b', 'a\\u0000b', '注文😀', '"{a,b}"', 'null', 'x'.repeat(3000)];
    const app = await startBatches(
      full(2),
      range(2),
      async ({ tx, outbox }) => {
        const publish = (text: string, n: number) =>
          outbox.publish(tx, `out.${n}`, text, { id: `"${n}`, key: n > 0 ? text : undefined, headers: { a: '\\"' } });
        await Promise.all(texts.map(publish));
        for (const [n, text] of texts.entries()) await publish(text, n);
      },
      recording(statements),
    );

    await allSettled(app.nats);

    const rows = await app.db.query('select message_id, key, subject, headers, data from njs_outbox order by id');
    expect([rows.length, statements.length]).toEqual([2 * texts.length, 1 + texts.length]);
    expect(rows.slice(0, texts.length)).toEqual(rows.slice(texts.length));
  });

  it('are split into statements of about 16 MB, and keep their order', async () => {
    const statements: string[] = [];
    const padding = 'x'.repeat(1_000_000);
    const app = await startBatches(
      full(20),
      range(20),
      ({ items, tx, outbox }) => Promise.all(items.map((n) => outbox.publish(tx, 'out.a', { n, padding }, { key: 1 }))),
      recording(statements),
    );

    await allSettled(app.nats);
    await allSent(app.db);

    expect([(await payloads(app.nats)).map(({ n }) => n), statements.length]).toEqual([range(20), 2]);
  });

  itWith('messageTtl')('keep their order and their statement while the stream is checked for a `ttl`', async () => {
    const statements: string[] = [];
    const streams = [STREAMS[0]!, { ...STREAMS[1]!, allow_msg_ttl: true }];
    const app = await startBatches(
      full(4),
      range(4),
      ({ items, tx, outbox }) =>
        Promise.all(items.map((n) => outbox.publish(tx, 'out.a', n, { key: 1, ...(n % 2 === 0 && { ttl: '1h' }) }))),
      (db) => ({ ...recording(statements)(db), streams }),
    );

    await allSettled(app.nats);
    await allSent(app.db);

    expect([await payloads(app.nats), statements.length]).toEqual([range(4), 1]);
  });

  it('leave out one whose `ttl` the stream refuses', async () => {
    const app = await startBatches(full(3), range(3), ({ items, tx, outbox, batch }) =>
      Promise.all(
        items.map((n, index) =>
          outbox.publish(tx, 'out.a', n, n === 1 ? { ttl: '1h' } : {}).catch((error) => batch.fail(index, error)),
        ),
      ),
    );

    await allSettled(app.nats);
    await allSent(app.db);

    expect([await payloads(app.nats), await lettersOf(app)]).toMatchObject([[0, 2], [{ sequence: 2 }]]);
  });

  it('get their ids only after an earlier transaction with one of their keys has ended', async () => {
    const app = await startBatches(full(3), [], ({ items, tx, outbox }) =>
      Promise.all(items.map((n) => outbox.publish(tx, 'out.done', n, { key: n }))),
    );
    const other = await app.db.begin();
    await app.outbox.publish(other, 'out.done', 'first', { key: 2 });

    await publishAll(app.nats, 'jobs.run', range(3));
    await until(() => waitingForLocks(app.db));
    await app.outbox.publish(other, 'out.done', 'second', { key: 2 });
    await other.query('commit');
    await allSettled(app.nats);
    await allSent(app.db);

    const rows = await app.db.query("select convert_from(data, 'utf8')::json as data from njs_outbox order by id");
    expect(rows.map(({ data }) => data)).toEqual(['first', 'second', 0, 1, 2]);
  });

  it('lock their keys in one order, so that batches cannot deadlock on them', async () => {
    const keyOrders = [range(20), range(20).reverse()];
    const app = await startBatches(full(2), [], ({ items, tx, outbox }) =>
      Promise.all(keyOrders[items[0]!]!.map((key) => outbox.publish(tx, 'out.done', key, { key }))),
    );
    const other = await app.db.begin();
    await app.outbox.publish(other, 'out.done', 10, { key: 10 });

    await publishAll(app.nats, 'jobs.run', [0, 0, 1, 1]);
    await until(async () => (await waitingForLocks(app.db)) === 2);
    await other.query('commit');
    await allSettled(app.nats);

    expect([app.calls.length, await app.db.count('njs_outbox')]).toEqual([2, 41]);
  });

  it('are undone by a rollback to a savepoint', async () => {
    const app = await startBatches(full(2), range(2), async ({ items, tx, outbox }) => {
      await tx.query('savepoint undone');
      await Promise.all(items.map((n) => outbox.publish(tx, 'out.done', n)));
      await tx.query('rollback to savepoint undone');
    });

    await allSettled(app.nats);

    expect([await app.db.count('njs_inbox'), await app.db.count('njs_outbox')]).toEqual([2, 0]);
  });
});

describeOnPostgres('a message that a transactional batch fails', () => {
  it('gets no inbox row, keeps the writes that were made for it, and runs again when it is redriven', async () => {
    let isFixed = false;
    const app = await startBatches({ batch: { size: 3, wait: 300 } }, range(3), async (run) => {
      await addEffects(run);
      if (!isFixed && run.items.includes(1)) run.batch.fail(run.items.indexOf(1), new NonRetryableError('declined'));
    });
    const [letter] = await deadLetters(app, 1);
    await allSettled(app.nats);
    expect([await committed(app.db), await app.db.count('njs_inbox')]).toEqual([[0, 1, 2], 2]);

    isFixed = true;
    await app.admin.redrive({ ids: [letter!.id] });
    await until(async () => (await app.db.count('njs_inbox')) === 3);

    expect(await committed(app.db)).toEqual([0, 1, 1, 2]);
  });

  it('gets no inbox row if the adapter works inside a savepoint', async () => {
    const app = await startBatches(
      full(2),
      range(2),
      ({ batch }) => batch.fail(1, new Error('declined')),
      (db) => {
        const real = pgDatabase(db.pool());
        const transaction: SqlDatabase['transaction'] = (work) =>
          real.transaction((tx) => real.query('savepoint nested', [], tx).then(() => work(tx)));
        return { sql: { database: { ...real, transaction } } };
      },
    );

    await allSettled(app.nats);

    expect(await app.db.count('njs_inbox')).toBe(1);
  });

  it('is not acked as a duplicate if the handler has committed by itself', async () => {
    const app = await startBatches(full(3), range(3), async ({ items, tx, batch }) => {
      await addEffects({ tx, items: items.filter((n) => n !== 1) });
      batch.fail(items.indexOf(1), new Error('declined'));
      await tx.query('commit');
    });

    await allSettled(app.nats);

    expect([await committed(app.db), await lettersOf(app)]).toMatchObject([[0, 2], [{ message: 'declined' }]]);
  });

  it('loses its inbox row with no search through the inbox, even without statistics', async () => {
    let plan = '';
    const app = await startBatches(
      full(2),
      [],
      ({ batch }) => batch.fail(1, new Error('declined')),
      (db) => {
        const real = pgDatabase(db.pool());
        const query: SqlDatabase['query'] = async (sql, params, tx) => {
          if (tx && /^delete from \S+njs_inbox /.test(sql)) {
            plan = JSON.stringify(await real.query(`explain ${sql}`, params, tx));
          }
          return real.query(sql, params, tx);
        };
        return { sql: { database: { ...real, query } } };
      },
    );
    await addInboxRows(app.db, range(5000));

    await publishAll(app.nats, 'jobs.run', range(2));
    await allSettled(app.nats);

    expect([plan, await app.db.count('njs_inbox')]).toEqual([expect.stringContaining('Tid Scan'), 5001]);
  });

  it.each(['fail', 'throw'])('by a %s leaves its duplicate in the batch to run', async (how) => {
    const app = await startBatches({ ...full(4), ...BY_NUMBER }, [7, 8, 7, 7], async ({ items, tx, batch }) => {
      for (const [index, n] of items.entries()) {
        if (batch.messages[index]!.sequence !== 1) await addEffect(tx, n);
        else if (how === 'fail') batch.fail(index, new Error('declined'));
        else throw new Error('declined');
      }
    });

    await allSettled(app.nats);

    expect([await committed(app.db), await lettersOf(app)]).toMatchObject([[7, 8], [{ sequence: 1 }]]);
  });

  it("is not blamed for another message's failed statement", async () => {
    const app = await startBatches(full(4), [1, 0, 2, 3], async ({ items, tx, batch }) => {
      for (const [index, n] of items.entries()) {
        await tx
          .query('insert into effects (n) values (6 / $1)', [n])
          .catch((error: Error) => batch.fail(index, error));
      }
    });

    await allSettled(app.nats);

    expect(await committed(app.db)).toEqual([2, 3, 6]);
    expect(await lettersOf(app)).toMatchObject([{ sequence: 2, message: 'division by zero' }]);
  });

  it('leaves no write, and costs no second call, with a savepoint around it', async () => {
    const app = await startBatches(full(3), [1, 0, 2], async ({ items, tx, batch }) => {
      for (const [index, n] of items.entries()) {
        await tx.query('savepoint item');
        try {
          await addEffect(tx, n);
          await tx.query('select 1 / $1', [n]);
        } catch (error) {
          await tx.query('rollback to savepoint item');
          batch.fail(index, error);
        }
        await tx.query('release savepoint item');
      }
    });

    await allSettled(app.nats);

    expect([app.calls.length, await committed(app.db), await app.db.count('njs_inbox')]).toEqual([1, [1, 2], 2]);
  });
});

describeOnPostgres('a transactional batch that cannot commit', () => {
  it.each([
    ['goes on after a failed statement', 'select 1 / 0', /A statement failed and the handler continued/],
    ['rolls the transaction back itself', 'rollback', /ended its transaction itself/],
    ['breaks a deferred constraint', 'insert into effects (n) values (2)', /duplicate key/],
  ])('acks only what is committed when the handler %s', async (_, statement, message) => {
    const app = await startBatches(full(4), [], async (run) => {
      await addEffects(run);
      for (const index of run.items.keys()) run.batch.ack(index);
      if (run.items.includes(2)) await run.tx.query(statement).catch(() => {});
    });
    await app.db.query('alter table effects add unique (n) deferrable initially deferred');

    await publishAll(app.nats, 'jobs.run', range(4));
    await allSettled(app.nats);

    expect(await committed(app.db)).toEqual([0, 1, 3]);
    expect(await lettersOf(app)).toMatchObject([{ sequence: 3, message: expect.stringMatching(message) }]);
  });

  it('is dead-lettered whole, and not split, if the handler commits itself and then throws', async () => {
    const app = await startBatches({ ...full(3), ...BY_NUMBER }, [1, 2, 1], async (run) => {
      await addEffects(run);
      await run.tx.query('commit');
      throw new Error('down');
    });

    await allSettled(app.nats);

    const letter = { reason: 'non-retryable', message: expect.stringContaining('committed its transaction itself') };
    expect(await lettersOf(app)).toMatchObject([letter, letter, letter]);
    expect([await committed(app.db), await app.db.count('njs_inbox')]).toEqual([[1, 2], 0]);
  });

  it.each([
    ['40001', 'throws'],
    ['40P01', 'throws'],
    ['40001', 'passes to `fail`'],
  ])('runs again whole, with no attempt used, after a %s that the handler %s', async (code, how) => {
    let conflicts = 3;
    const app = await startBatches(full(4), range(4), async (run) => {
      await addEffects(run);
      run.items.length = 0;
      if (conflicts-- <= 0) return;
      const conflict = run.tx.query(`do $$ begin raise exception using errcode = '${code}'; end $$`);
      await (how === 'throws' ? conflict : conflict.catch((error: Error) => run.batch.fail(0, error)));
    });

    await allSettled(app.nats);

    expect(app.calls).toEqual(range(4).map(() => range(4)));
    expect([await committed(app.db), await lettersOf(app), app.errors]).toEqual([range(4), [], []]);
  });

  it('is split when it gives up at its `timeout`, and a late success is committed', async () => {
    const app = await startBatches({ ...full(2), timeout: 200 }, range(2), async (run) => {
      await addEffects(run);
      await until(() => run.batch.signal.aborted);
      if (run.items.includes(0)) run.batch.signal.throwIfAborted();
    });

    await allSettled(app.nats);

    expect([await committed(app.db), await lettersOf(app)]).toMatchObject([[1], [{ sequence: 1 }]]);
  });
});

describeOnPostgres('transactional batches beside other transactions', () => {
  it.each([
    ['commit', [1, 3]],
    ['rollback', [1, 2, 3]],
  ])('wait for one that has a row, and follow its %s', async (end, expected) => {
    const app = await startBatches({ ...full(3), ...BY_NUMBER }, []);
    const other = await app.db.begin();
    await addInboxRows(other, [2]);

    await publishAll(app.nats, 'jobs.run', [1, 2, 3]);
    await until(() => waitingForLocks(app.db));
    await other.query(end);
    await allSettled(app.nats);

    expect(sorted(app.calls.flat())).toEqual(expected);
  });

  it('insert their rows in one order, so that they cannot deadlock', async () => {
    const app = await startBatches({ ...full(3), ...BY_NUMBER }, []);
    const other = await app.db.begin();
    await addInboxRows(other, [2]);

    await publishAll(app.nats, 'jobs.run', [3, 2, 1]);
    await until(() => waitingForLocks(app.db));
    await other.query("set local lock_timeout = '1ms'");
    await addInboxRows(other, [3]);
    await other.query('commit');
    await allSettled(app.nats);

    expect(app.calls).toEqual([[1]]);
  });

  it('take one slot each, and none while they fill', async () => {
    const { nats, db } = await startBoth();
    let [open, mostOpen] = [0, 0];
    const work = async (tx: any, items: number[]) => {
      mostOpen = Math.max(mostOpen, ++open);
      await tx.query('select pg_sleep(0.02)');
      await addEffects({ tx, items });
      open--;
    };
    const controllers = [
      ...['a', 'b'].map((name) =>
        batchHandler({ ...full(10), durable: name }, ({ tx, items }) => work(tx, items), `jobs.${name}`),
      ),
      txHandler('jobs.single', {}, ({ tx, payload }) => work(tx, [payload])),
    ];
    await startSqlApp(nats, db, { controllers, sql: { maxTransactions: 2 } });

    await Promise.all([publishAll(nats, 'jobs.a', range(55)), publishAll(nats, 'jobs.b', range(55))]);
    await publishAll(nats, 'jobs.single', range(5));
    await until(async () => (await db.count('effects')) === 105);

    expect(mostOpen).toBe(2);
  });

  it('commit at shutdown if they are running, and are handed back if they wait for a slot', async () => {
    const { nats, db } = await startBoth();
    const release = gate();
    const calls: number[][] = [];
    const controllers = ['a', 'b'].map((name) =>
      batchHandler(
        { ...full(2), durable: name },
        async (run) => (calls.push(run.items), await release.opened, addEffects(run)),
        `jobs.${name}`,
      ),
    );
    const first = await startSqlApp(nats, db, { controllers, sql: { maxTransactions: 1 } });
    await publishAll(nats, 'jobs.a', [0, 1]);
    await until(() => calls.length === 1);
    await publishAll(nats, 'jobs.b', [2, 3]);
    await until(async () => (await nats.jsm.consumers.info('JOBS', 'b')).num_ack_pending === 2);

    const closed = first.app.close();
    await until(() => first.logs.some((line) => line.includes('Shutting down')));
    release.open();
    await closed;
    expect(await committed(db)).toEqual([0, 1]);
    await startSqlApp(nats, db, { controllers });
    await allSettled(nats);

    expect([await committed(db), first.errors]).toEqual([range(4), []]);
  });

  it('are handed back if shutdown begins before they ask for a slot, even if one is free', async () => {
    const { nats, db } = await startBoth();
    const proxy = await startProxy(nats.server);
    const controllers = [batchHandler(full(2), addEffects)];
    const first = await startSqlApp(proxy, db, { controllers });
    let isDraining = false;
    first.server.status.subscribe((status) => (isDraining ||= status === 'draining'));
    const epochReads: Command[] = [];
    proxy.drops = (command) => !isDraining && command.body.includes('.epoch.') && epochReads.push(command) > 0;
    await publishAll(nats, 'jobs.run', [0, 1]);
    // The consumer reads the epoch to notice a reset, and the batch reads it before it asks for a slot.
    await until(() => epochReads.length >= 2);

    const closed = first.app.close();
    await until(() => isDraining);
    for (const { subject, body, reply } of epochReads) nats.nc.publish(subject, body, { reply });
    await closed;
    expect(await committed(db)).toEqual([]);
    await startSqlApp(nats, db, { controllers });
    await allSettled(nats);

    expect([await committed(db), first.errors]).toEqual([[0, 1], []]);
  });
});
