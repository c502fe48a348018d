import { allSettled, publishAll, startApp } from '../support/app';
import type { Nats } from '../support/nats-server';
import { type Database, describeOnPostgres } from '../support/postgres';
import { range, sorted, until } from '../support/wait';
import { spawnScript, type Worker } from '../support/worker';
import type { FaultPoint, SqlJob, SqlWorkerConfig } from '../workers/sql-worker';
import { allSent, MODES, payloads, startBoth, stored } from './support';

async function start(jobs: SqlJob[], handler: SqlWorkerConfig['handler']) {
  const { nats, db } = await startBoth();
  await nats.jsm.streams.add({ name: 'OUT', subjects: ['out.>'] });
  await publishAll(nats, 'jobs.run', jobs);
  const spawn = (diesAt?: FaultPoint) =>
    spawnScript('sql-worker', {
      url: nats.url,
      db,
      handler: { ackWait: '500ms', ...handler },
      fault: diesAt && { at: diesAt, signal: 'SIGKILL' },
    } satisfies SqlWorkerConfig);
  return { nats, db, spawn };
}

async function allDone(nats: Nats, db: Database) {
  await allSettled(nats);
  await until(async () => (await db.count('njs_staged')) === 0);
  await allSent(db);
}

async function untilKilled(worker: Worker) {
  await worker.until('fault');
  expect(await worker.exited).toMatchObject({ signal: 'SIGKILL' });
}

const outgoingIds = async (nats: Nats) =>
  (await stored(nats)).filter(({ subject }) => subject === 'out.done').map(({ header }) => header.get('Nats-Msg-Id'));

describeOnPostgres.each(MODES)('transactional: %s, and a worker that is killed', (transactional) => {
  const handler = { transactional, retry: { attempts: 1 } };

  it('before the commit leaves nothing, and the next one does the work', async () => {
    const { nats, db, spawn } = await start([{ n: 1 }], handler);
    await untilKilled(spawn('before the commit'));
    expect([await db.count('effects'), await db.count('njs_outbox')]).toEqual([0, 0]);

    const next = spawn();
    await allDone(nats, db);

    expect(await db.effects()).toEqual([1]);
    expect(next.seen('start')).toMatchObject([{ n: 1, attempt: 1 }]);
    expect(await outgoingIds(nats)).toEqual([next.seen('wrote')[0]!.id]);
  });

  it('between the commit and the ack leaves its message to be published, and nothing to run again', async () => {
    const { nats, db, spawn } = await start([{ n: 1 }], handler);
    const killed = spawn('after the commit');
    await untilKilled(killed);
    expect(await db.effects()).toEqual([1]);

    const next = spawn();
    await allDone(nats, db);

    expect(await db.effects()).toEqual([1]);
    expect(next.seen('start')).toEqual([]);
    expect(await outgoingIds(nats)).toEqual([killed.seen('wrote')[0]!.id]);
  });

  it('between publishing a row and marking it as sent leaves one message in the stream', async () => {
    const { nats, db, spawn } = await start([{ n: 1 }], handler);
    const killed = spawn('after the publish');
    await untilKilled(killed);
    expect(await payloads(nats)).toEqual([{ n: 1 }]);
    expect(await db.count('njs_outbox where sent_at is null')).toBe(1);

    spawn();
    await allDone(nats, db);

    expect(await db.effects()).toEqual([1]);
    expect(await outgoingIds(nats)).toEqual([killed.seen('wrote')[0]!.id]);
  });
});

describeOnPostgres('a message that is published again when its stream has forgotten it', () => {
  it('has the same id', async () => {
    const { nats, db, spawn } = await start([{ n: 1 }], { transactional: true });
    await nats.jsm.streams.update('OUT', { duplicate_window: 100e6 });
    const killed = spawn('after the publish');
    await untilKilled(killed);
    // A stream forgets ids in the order in which they came.
    const probe = () => nats.js.publish('out.probe', '', { msgID: 'probe' });
    await probe();
    await until(async () => !(await probe()).duplicate);

    spawn();
    await allDone(nats, db);

    const { id } = killed.seen('wrote')[0]!;
    expect(await outgoingIds(nats)).toEqual([id, id]);
    expect(await db.effects()).toEqual([1]);
  });
});

describeOnPostgres('a staged message', () => {
  it('keeps its count of attempts and its delay when its worker is killed', async () => {
    const retry = { backoff: [3000] };
    const { nats, db, spawn } = await start([{ n: 1, failures: 1 }], { transactional: 'staged', retry });
    const killed = spawn();
    await killed.until('start');
    await until(() => db.count("njs_staged where attempts is not null and due_at >= received_at + interval '3s'"));
    killed.signal('SIGKILL');

    const next = spawn();
    await next.until('commit');
    await allDone(nats, db);

    expect(next.seen('start')).toMatchObject([{ attempt: 2 }]);
    expect(next.seen('start')[0]!.at - killed.seen('start')[0]!.at).toBeGreaterThan(2990);
    expect(await db.effects()).toEqual([1]);
  });

  it('that kills its worker every time becomes one dead letter, and those that died beside it finish', async () => {
    const jobs = range(7).map((n) => (n === 3 ? { n, millis: 20, killsWorker: true } : { n, millis: 100 }));
    const { nats, db, spawn } = await start(jobs, { transactional: 'staged' });
    const { admin } = await startApp(nats, { streams: [] });
    const workers = [spawn()];
    await workers[0]!.until('start');

    await until(async () => {
      if (workers.at(-1)!.hasExited) workers.push(spawn());
      const [consumer] = await nats.jsm.consumers.list('JOBS').next();
      const unfinished = consumer!.num_pending + consumer!.num_ack_pending + (await db.count('njs_staged'));
      return unfinished === 0;
    }, 50_000);
    await allSent(db);

    const neighbours = [0, 1, 2, 4, 5, 6];
    expect(await admin.listDeadLetters()).toMatchObject([{ sequence: 4, reason: 'crashed' }]);
    expect(sorted(await db.effects())).toEqual(neighbours);
    expect(sorted((await payloads(nats)).map(({ n }) => n))).toEqual(neighbours);
    expect(workers.flatMap((worker) => worker.seen('start')).filter(({ n }) => n === 3).length).toBeLessThanOrEqual(3);
  });
});
