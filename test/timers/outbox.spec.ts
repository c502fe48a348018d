import type { Outbox } from 'nest-jetstream/sql';
import { batchHandler } from '../sql/batch-support';
import { allSent, type SqlAppOptions, startBoth, startSqlApp, txHandler } from '../sql/support';
import { allSettled } from '../support/app';
import { describeOnPostgres } from '../support/postgres';
import { gate, range, sleep, until } from '../support/wait';
import { describeWithoutTimers, describeWithTimers, JOBS, later, recorder, refused, waiting } from './support';

/** It holds back a publish, and does not see a cancellation. */
const publishInterceptors = [{ intercept: (_: unknown, next: () => Promise<unknown>) => sleep(20).then(next) }];

async function start(options: SqlAppOptions = {}) {
  const { nats, db } = await startBoth();
  const { controller, payloads } = recorder();
  const app = await startSqlApp(nats, db, { streams: [JOBS], controllers: [controller], ...options });
  const inTransaction = async <T>(work: (tx: any, outbox: Outbox) => Promise<T>, end = 'commit') => {
    const tx = await app.pool.connect();
    try {
      await tx.query('begin');
      return await work(tx, app.outbox);
    } finally {
      await tx.query(end);
      tx.release();
    }
  };
  /** Leaves the table as a relay does that is killed before it marks these rows. */
  const relayAgain = async (rows = 'true') => {
    await db.query(`update njs_outbox set sent_at = null where ${rows}`);
    await inTransaction((tx, outbox) => outbox.cancel(tx, 'jobs.wake', 'relay'));
    await allSent(db);
  };
  const waitingIds = async () => (await allSent(db), await waiting(app)).map(({ id }) => id);
  return { nats, db, app, payloads, inTransaction, relayAgain, waitingIds };
}

describeWithTimers('a timer in the outbox', () => {
  describeOnPostgres('on PostgreSQL', () => {
    it('is cancelled only if the transaction commits', async () => {
      const { app, inTransaction, waitingIds } = await start();
      const { id } = await inTransaction((tx, outbox) => outbox.publish(tx, 'jobs.a', 1, later));

      await inTransaction((tx, outbox) => outbox.cancel(tx, 'jobs.a', 't'), 'rollback');
      await expect(app.outbox.cancel(app.pool, 'jobs.a', 't')).rejects.toThrow('not an open transaction');
      expect(await waitingIds()).toEqual([id]);
      await inTransaction((tx, outbox) => outbox.cancel(tx, 'jobs.a', 't'));

      expect([await waitingIds(), app.errors]).toEqual([[], []]);
    });

    it('keeps the order of calls that are not awaited, behind a slow interceptor', async () => {
      const { inTransaction, waitingIds } = await start({ publishInterceptors });

      const [, , , { id }] = await inTransaction((tx, outbox) =>
        Promise.all([
          outbox.publish(tx, 'jobs.a', 1, later),
          outbox.cancel(tx, 'jobs.a', 't'),
          outbox.cancel(tx, 'jobs.b', 't'),
          outbox.publish(tx, 'jobs.b', 2, later),
        ]),
      );

      expect(await waitingIds()).toEqual([id]);
    });

    it('keeps its order in the transaction of a batch', async () => {
      const run = batchHandler({ batch: { size: 5, wait: 10 } }, ({ tx, outbox }) =>
        Promise.all([
          ...range(4).map((n) => outbox.publish(tx, `jobs.${n}`, n, later)),
          ...range(3).map((n) => outbox.cancel(tx, `jobs.${n}`, 't')),
        ]),
      );
      const { app, db } = await start({ controllers: [run], publishInterceptors });

      await app.publisher.publish('jobs.run', 1);

      await until(async () => (await db.count('njs_outbox where sent_at is not null')) === 7);
      expect(await waiting(app)).toMatchObject([{ subject: 'jobs.3' }]);
    });

    it('follows the commit order of transactions that give different keys', async () => {
      const { db, inTransaction, waitingIds } = await start();
      const [written, mayCommit] = [gate(), gate()];

      const first = inTransaction(async (tx, outbox) => {
        await outbox.publish(tx, 'jobs.a', 1, { ...later, key: 'one' });
        written.open();
        await mayCommit.opened;
      });
      await written.opened;
      let pid = 0;
      const second = inTransaction((tx, outbox) => {
        pid = tx.processID;
        return outbox.publish(tx, 'jobs.a', 2, { ...later, key: 'two' });
      });
      await until(() => db.count(`pg_locks where pid = ${pid} and not granted`)).finally(mayCommit.open);

      const [, { id }] = await Promise.all([first, second]);
      expect(await waitingIds()).toEqual([id]);
    });

    it('has its cancellation wait behind its failing publish', async () => {
      const { nats, db, inTransaction, waitingIds } = await start();
      await nats.jsm.streams.update('JOBS', { max_msg_size: 1000 });

      await inTransaction((tx, outbox) => outbox.publish(tx, 'jobs.a', 'x'.repeat(2000), { ...later, key: 'own' }));
      await until(() => db.count('njs_outbox where error is not null'));
      await inTransaction((tx, outbox) => outbox.cancel(tx, 'jobs.a', 't'));
      await until(async () => (await db.count('njs_outbox where retry_at is not null')) === 2);
      await nats.jsm.streams.update('JOBS', { max_msg_size: -1 });

      expect(await waitingIds()).toEqual([]);
    });

    it('is not fired, revived, cancelled or overwritten by rows that are relayed again', async () => {
      const { app, payloads, inTransaction, relayAgain, waitingIds } = await start();
      await inTransaction(async (tx, outbox) => {
        await outbox.publish(tx, 'jobs.fired', 'fired', { timer: 't', delay: 0 });
        await outbox.publish(tx, 'jobs.cancelled', 1, later);
        await outbox.publish(tx, 'jobs.replaced', 1, later);
        await outbox.cancel(tx, 'jobs.set', 't');
      });
      await waitingIds();
      await until(() => payloads().length === 1);
      await app.publisher.cancel('jobs.cancelled', 't');
      const kept = await app.publisher.publishMany(
        ['jobs.replaced', 'jobs.set'].map((subject) => ({ subject, ...later })),
      );

      await relayAgain();

      expect((await waitingIds()).sort()).toEqual(kept.map(({ id }) => id).sort());
      expect(payloads()).toEqual(['fired']);
    });

    it('ends as its last row says when the rows are relayed again after a restart of the server', async () => {
      const { nats, app, inTransaction, relayAgain, waitingIds } = await start({
        connection: { reconnectTimeWait: 20 },
      });
      const { id } = await inTransaction(async (tx, outbox) => {
        await outbox.publish(tx, 'jobs.replaced', 1, later);
        return outbox.publish(tx, 'jobs.replaced', 2, later);
      });
      await inTransaction(async (tx, outbox) => {
        await outbox.publish(tx, 'jobs.cancelled', 1, later);
        await outbox.cancel(tx, 'jobs.cancelled', 't');
      });
      await waitingIds();
      const before = await waiting(app);

      // A restart forgets the ids of removed messages, and remembers those of the others.
      await nats.server.stop();
      await nats.server.start();
      await until(() => waiting(app).catch(() => false));
      await relayAgain();

      expect(before).toMatchObject([{ id }]);
      expect(await waiting(app)).toEqual(before);
    });

    it('leaves nothing of its cancellation for a staged handler of the whole stream', async () => {
      const seen: unknown[] = [];
      const all = txHandler('>', { stream: 'JOBS', durable: 'all', transactional: 'staged' }, ({ ctx }) =>
        seen.push(ctx.subject),
      );
      const { nats, db, app, inTransaction } = await start({ controllers: [all] });

      await inTransaction(async (tx, outbox) => {
        await outbox.publish(tx, 'jobs.due', 1, { timer: 't', at: '2020-01-01' });
        await outbox.cancel(tx, 'jobs.due', 't');
      });

      await allSent(db);
      await allSettled(nats);
      await until(async () => (await db.count('njs_staged')) === 0);
      expect([seen, await app.admin.listDeadLetters(), app.errors]).toEqual([['jobs.due'], [], []]);
    });

    it('is refused before the commit on a stream without schedules', async () => {
      const { db, inTransaction } = await start({ streams: [{ name: 'JOBS', subjects: ['jobs.>'] }] });

      await inTransaction(async (tx, outbox) => {
        await expect(outbox.publish(tx, 'jobs.a', 1, later)).rejects.toMatchObject(refused(/`timer` needs stream/));
        await expect(outbox.cancel(tx, 'jobs.a', 't')).rejects.toMatchObject(refused(/`cancel` needs stream/));
      });

      expect(await db.count('njs_outbox')).toBe(0);
    });
  });
});

describeWithoutTimers('the outbox on a server without timers', () => {
  describeOnPostgres('on PostgreSQL', () => {
    it('refuses `cancel` by name', async () => {
      const { inTransaction } = await start({ streams: [{ name: 'JOBS', subjects: ['jobs.>'] }] });

      await expect(inTransaction((tx, outbox) => outbox.cancel(tx, 'jobs.a', 't'))).rejects.toMatchObject(
        refused(/needs nats-server 2\.14/),
      );
    });
  });
});
