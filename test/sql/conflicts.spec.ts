import { NonRetryableError } from 'nest-jetstream';
import { pgDatabase } from 'nest-jetstream/sql';
import { deadLetters, publishAll } from '../support/app';
import { type Database, describeOnPostgres } from '../support/postgres';
import { gate, range, sorted, until } from '../support/wait';
import { addEffect, allSent, MODES, payloads, startBoth, startSqlApp, txHandler } from './support';

const ONCE = { retry: { attempts: 1 } };
const CONFLICT = "do $$ begin raise sqlstate '40001'; end $$";

const serializable = (db: Database) => ({
  database: pgDatabase(
    db.pool({ max: 16, options: `${db.config.options} -c default_transaction_isolation=serializable` }),
  ),
});

/** Makes the first three changes of that kind to the table fail. A sequence counts them, as it is not rolled back. */
const failThrice = (db: Database, state: string, change: string, deferred = false) =>
  db.query(`create sequence changes;
    create function fail() returns trigger language plpgsql as $$
    begin if nextval('changes') <= 3 then raise sqlstate '${state}'; end if; return null; end $$;
    create constraint trigger fail after ${change} ${deferred ? 'initially deferred' : ''} for each row execute function fail()`);

describeOnPostgres('a serialization failure or a deadlock', () => {
  it.each([
    ['transactional: true', { transactional: true }],
    ['staged', { transactional: 'staged' }],
    ['ordered', { ordered: { key: 'key', partitions: 2 } }],
  ] as const)('costs no attempt when every message updates one row, with %s', async (_, options) => {
    const { nats, db } = await startBoth();
    await addEffect(db, 0);
    const controller = txHandler('jobs.{key}', { ...ONCE, ...options }, async ({ tx, outbox, payload }) => {
      await tx.query('update effects set n = n + 1');
      await outbox.publish(tx, 'out.done', payload);
    });
    const app = await startSqlApp(nats, db, { controllers: [controller], sql: serializable(db) });

    await Promise.all(range(20).map((key) => publishAll(nats, `jobs.${key}`, range(10))));
    await until(async () => (await db.effects())[0] === 200 || (await app.admin.listDeadLetters()).length > 0);
    await allSent(db);

    expect([await db.effects(), (await payloads(nats)).length, app.errors]).toEqual([[200], 200, []]);
  });

  it('lets both sides of a real deadlock commit', async () => {
    const { nats, db } = await startBoth();
    const locked = [gate(), gate()];
    const controller = txHandler('jobs.run', ONCE, async ({ tx, payload }) => {
      await tx.query('select pg_advisory_xact_lock(hashtext(current_schema), $1)', [payload]);
      locked[payload]!.open();
      await locked[1 - payload]!.opened;
      await tx.query('select pg_advisory_xact_lock(hashtext(current_schema), $1)', [1 - payload]);
      await addEffect(tx, payload);
    });
    await startSqlApp(nats, db, { controllers: [controller] });

    await publishAll(nats, 'jobs.run', [0, 1]);
    await until(async () => (await db.count('effects')) === 2);

    expect(sorted(await db.effects())).toEqual([0, 1]);
  });

  it.each([
    ['the commit', '40001', 'insert on effects', true],
    ['the insert of the inbox row', '40001', 'insert on njs_inbox', false],
    ['the fence', '40P01', 'insert on njs_fences', false],
    ["the relay's update", '40P01', 'update on njs_outbox', false],
  ])('is neither counted nor reported when it comes from %s', async (_, state, change, deferred) => {
    const { nats, db } = await startBoth();
    const controller = txHandler('jobs.{key}', { ...ONCE, ordered: { key: 'key' } }, async ({ tx, outbox }) => {
      await addEffect(tx, 1);
      await outbox.publish(tx, 'out.done', 1);
    });
    const { errors } = await startSqlApp(nats, db, { controllers: [controller] });
    await failThrice(db, state, change, deferred);

    await publishAll(nats, 'jobs.a', [1]);
    await until(() => db.count('njs_outbox where sent_at is not null'));

    expect([await db.effects(), await payloads(nats), errors]).toEqual([[1], [1], []]);
  });

  it.each(MODES)(
    'passes each run the payload as it was sent, and ends in a dead letter if it never stops (%s)',
    async (transactional) => {
      const { nats, db } = await startBoth();
      const seen: number[] = [];
      const controller = txHandler('jobs.run', { ...ONCE, transactional }, async ({ tx, payload }) => {
        seen.push(payload.n++);
        await tx.query(CONFLICT).catch((cause: unknown) => Promise.reject(new Error('not saved', { cause })));
      });
      const app = await startSqlApp(nats, db, { controllers: [controller] });

      await publishAll(nats, 'jobs.run', [{ n: 7 }]);

      expect(await deadLetters(app, 1)).toMatchObject([{ reason: 'exhausted', attempts: 1 }]);
      expect(seen).toEqual(Array(21).fill(7));
    },
  );

  it('is not rerun once the `timeout` has passed', async () => {
    const { nats, db } = await startBoth();
    let runs = 0;
    const controller = txHandler('jobs.run', { ...ONCE, timeout: 50 }, async ({ tx, ctx }) => {
      runs++;
      await until(() => ctx.signal.aborted);
      await tx.query(CONFLICT);
    });
    const app = await startSqlApp(nats, db, { controllers: [controller] });

    await publishAll(nats, 'jobs.run', [1]);
    await deadLetters(app, 1);

    expect(runs).toBe(1);
  });

  it("is known by Prisma's code for it too", async () => {
    const { nats, db } = await startBoth();
    let runs = 0;
    const controller = txHandler('jobs.run', ONCE, async ({ tx }) => {
      await addEffect(tx, ++runs);
      if (runs === 1) throw Object.assign(new Error('write conflict'), { code: 'P2034' });
    });
    await startSqlApp(nats, db, { controllers: [controller] });

    await publishAll(nats, 'jobs.run', [1]);

    expect(await until(async () => (await db.effects())[0])).toBe(2);
  });

  it.each([
    ['only mentions its code', () => new Error('order 40001 was not found')],
    ['is wrapped in a NonRetryableError', (cause: unknown) => new NonRetryableError('no', { cause })],
  ])('is not assumed of an error that %s', async (_, toError) => {
    const { nats, db } = await startBoth();
    let runs = 0;
    const controller = txHandler('jobs.run', ONCE, async ({ tx }) => {
      runs++;
      await tx.query(CONFLICT).catch((cause: unknown) => Promise.reject(toError(cause)));
    });
    const app = await startSqlApp(nats, db, { controllers: [controller] });

    await publishAll(nats, 'jobs.run', [1]);
    await deadLetters(app, 1);

    expect(runs).toBe(1);
  });
});
