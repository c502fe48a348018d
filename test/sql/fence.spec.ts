import { publishAll } from '../support/app';
import { type Nats, startNats } from '../support/nats-server';
import { type Database, describeOnPostgres } from '../support/postgres';
import { gate, until } from '../support/wait';
import { addEffect, startBoth, startSqlApp, txHandler } from './support';

const DAY_OF_TOKENS = 86_400_000_000;

async function start(nats: Nats, db: Database, beforeCommit: (n: number) => unknown = () => {}) {
  const runs: number[] = [];
  const options = { ordered: { key: 'key', partitions: 1 }, retry: { attempts: 1 } };
  const controller = txHandler('jobs.{key}', options, async ({ tx, payload }) => {
    runs.push(payload);
    await addEffect(tx, payload);
    await beforeCommit(payload);
  });
  const app = await startSqlApp(nats, db, { controllers: [controller] });
  const commit = async (n: number) => {
    await publishAll(nats, 'jobs.a', [n]);
    await until(async () => (await db.effects()).includes(n) || runs.length > 20);
  };
  return { ...app, runs, commit };
}

const fence = async (db: Database) => Number((await db.query('select token from njs_fences'))[0].token);

describeOnPostgres('the fence of an ordered handler', () => {
  it('lets the service commit after moving to another NATS and back, and only ever rises', async () => {
    const { nats: first, db } = await startBoth();
    const fences: number[] = [];
    for (const [n, nats] of [first, await startNats(), first, first].entries()) {
      const { app, commit, runs, errors } = await start(nats, db);
      await commit(n);
      await app.close();
      expect([runs, errors]).toEqual([[n], []]);
      // As if the clock of the second NATS were a day ahead.
      if (n === 1) await db.query(`update njs_fences set token = token + ${DAY_OF_TOKENS}`);
      fences.push(await fence(db));
    }

    expect(fences.slice(1).map((token, index) => token > fences[index]!)).toEqual([true, true, true]);
  });

  it('lets a running owner go on after a last commit from the other NATS', async () => {
    const { nats, db } = await startBoth();
    const { commit, runs } = await start(nats, db);
    await commit(1);

    await db.query(`update njs_fences set token = token + ${DAY_OF_TOKENS}`);
    await commit(2);
    await commit(3);

    expect([runs, await db.effects()]).toEqual([
      [1, 2, 2, 3],
      [1, 2, 3],
    ]);
  });

  it('still refuses a former owner, even one that had passed the fence of the other NATS', async () => {
    const { nats, db } = await startBoth();
    const release = gate();
    const former = await start(nats, db, (n) => n === 3 && release.opened);
    await former.commit(1);
    await db.query(`update njs_fences set token = token + ${DAY_OF_TOKENS}`);
    await former.commit(2);
    await publishAll(nats, 'jobs.a', [3]);
    await until(() => former.runs.includes(3));

    // What a successor does: it takes the partition with the table's next token, and commits.
    const [stream] = (await nats.jsm.streams.names().next()).filter((name) => /^KV_.*order/.test(name));
    const subjects = (await nats.jsm.streams.info(stream!, { subjects_filter: '>' })).state.subjects!;
    const subject = Object.keys(subjects).find((each) => each.includes('.table.'))!;
    const token = await until(async () => {
      const stored = (await nats.jsm.streams.getMessage(stream!, { last_by_subj: subject }))!;
      const table = stored.json<any>();
      table.workers = { successor: { beat: 1, lease: 60_000, leaving: false, hotKeys: [] } };
      Object.assign(table.partitions[0], { owner: 'successor', target: 'successor', token: ++table.counter });
      const written = nats.js.publish(subject, JSON.stringify(table), { expect: { lastSubjectSequence: stored.seq } });
      return written.then(
        () => table.counter,
        () => undefined,
      );
    });
    expect(token).toBeGreaterThan(await fence(db));
    await db.query('update njs_fences set token = $1', [token]);
    release.open();
    await until(() => former.errors.some(({ message }) => message.includes('Another worker has taken over')));
    await former.app.close();

    expect([await db.effects(), await fence(db)]).toEqual([[1, 2], token]);
  });

  it('stops the handler and names the fix when no token can pass it', async () => {
    const { nats, db } = await startBoth();
    const { commit, runs, errors } = await start(nats, db);
    await commit(1);

    await db.query('update njs_fences set token = 9223372036854775807');
    await publishAll(nats, 'jobs.a', [2]);
    await until(() => errors.filter(({ message }) => /delete its rows from .*njs_fences/.test(message)).length >= 3);
    expect(runs).toEqual([1, 2]);
    await db.query('delete from njs_fences');

    await until(async () => (await db.count('effects')) === 2);
  });
});
