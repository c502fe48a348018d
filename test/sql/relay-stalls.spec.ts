import { JetStreamHealthIndicator } from 'nest-jetstream';
import { pgDatabase } from 'nest-jetstream/sql';
import type { Pool } from 'pg';
import { lockKey } from '../../lib/features/sql/sql';
import { handler, startApp } from '../support/app';
import { type Database, describeOnPostgres } from '../support/postgres';
import { range, until } from '../support/wait';
import { allSent, payloads, type SqlAppOptions, startBoth, startSqlApp } from './support';

async function start(options: (db: Database) => SqlAppOptions = () => ({})) {
  const { nats, db } = await startBoth();
  const app = await startSqlApp(nats, db, { sql: { pollInterval: 50 }, ...options(db) });
  const tx = await db.begin();
  const commit = async (...subjects: string[]) => {
    for (const subject of subjects) await app.outbox.publish(tx, subject, 1);
    await tx.query('commit and chain');
  };
  const problems = async (stallAfter = 300) =>
    (await app.app.get(JetStreamHealthIndicator).check('js', { stallAfter })).js.problems;
  const stall = () => until(async () => (await problems())[0]);
  const recovery = () => until(async () => (await problems()).length === 0);
  return { nats, db, tx, commit, problems, stall, recovery, ...app };
}

describeOnPostgres('the outbox relay is stalled', () => {
  it('while another instance holds its lock and publishes nothing', async () => {
    const { db, commit, stall, recovery } = await start();
    const frozen = await db.begin();
    await frozen.query(`select pg_advisory_xact_lock(${lockKey('relay', db.schema, 'shop')})`);

    await commit('out.a');

    expect(await stall()).toMatch(/^The outbox relay is stalled: .*another instance holds/);
    await frozen.query('commit');
    await recovery();
  });

  it.each([2, 600])('while NATS refuses all of %d rows, and says why', async (count) => {
    const { nats, db, commit, stall, recovery } = await start();
    await nats.jsm.streams.update('OUT', { max_msg_size: 1 });

    await commit(...range(count).map((n) => `out.${n}`));
    await until(async () => (await db.count('njs_outbox where attempts > 0')) === count);

    expect(await stall()).toMatch(/^The outbox relay is stalled: row \d+ could not be published \(.*size/);
    await nats.jsm.streams.update('OUT', { max_msg_size: -1 });
    await recovery();
  });

  it('while the database is read-only, and publishes nothing that it could not mark as sent', async () => {
    let pool!: Pool;
    const { nats, db, commit, stall, errors } = await start((db) => {
      pool = db.pool({ maxUses: 1 });
      return { sql: { database: pgDatabase(pool), pollInterval: 50 } };
    });
    pool.options.options = `${db.config.options} -c default_transaction_read_only=on`;
    // The reaper can fail first, while the relay still has a connection that may write.
    await until(() => errors.some(({ source }) => source === 'outbox'));

    await commit('out.a');

    expect(await stall()).toMatch(/^The outbox relay is stalled: .*read-only/);
    expect(await payloads(nats)).toEqual([]);
    pool.options.options = db.config.options;
    await allSent(db);
  });

  it("by an error with a URL, and neither its note nor the health check has that URL's password", async () => {
    const { nats, tx, commit, stall } = await start(() => ({ controllers: [handler('jobs.a', {}, () => {})] }));
    const { admin } = await startApp(nats);
    await tx.query(`
      create function refuse() returns trigger language plpgsql
        as $$ begin raise 'no answer from postgres://app:made-up-secret@db/shop'; end $$;
      create trigger refuse before update on njs_outbox for each row execute function refuse()`);

    await commit('out.a');

    const noted = await until(async () => (await admin.status({ stallAfter: 300 })).problems[0]);
    for (const problem of [noted, await stall()]) expect(problem).toContain('postgres://***@db/shop');
  });
});

describeOnPostgres('the outbox relay is not stalled', () => {
  it('by rows that fail while others are published', async () => {
    const { db, commit, problems } = await start();
    await commit('nowhere', 'nowhere');

    await until(async () => {
      await commit('out.a');
      expect(await problems(1000)).toEqual([]);
      return db.count('njs_outbox where attempts >= 3');
    });
  });

  it('by a declared stream that was lost, which it recreates', async () => {
    const { nats, db, commit } = await start();
    await nats.jsm.streams.delete('OUT');

    await commit('out.a');
    await allSent(db);

    expect(await payloads(nats)).toEqual([1]);
  });

  it('by a row whose transaction began long before its commit', async () => {
    const { db, tx, outbox, problems } = await start();
    const other = await db.begin();
    await other.query(`select pg_advisory_xact_lock(${lockKey('relay', db.schema, 'shop')})`);

    for (const n of range(2)) await outbox.publish(tx, 'out.a', n);
    await tx.query("update njs_outbox set created_at = now() - interval '1 hour'; commit");
    await until(async () => (await problems(1)).length > 0);

    expect([await problems(30_000), await db.count('njs_outbox where sent_at is null')]).toEqual([[], 2]);
  });
});
