import type { JetStreamHandlerOptions } from 'nest-jetstream';
import { startDatabase } from '../support/postgres';
import { range, sorted } from '../support/wait';
import { current, releases } from './support/builds';
import { DONE, JOBS, jobs, Service } from './support/service';
import { numbersOf } from './support/worker-process';

async function createService(options: JetStreamHandlerOptions) {
  const db = await startDatabase();
  const service = await Service.create({
    handlers: { 'jobs.run': options },
    db: { schema: db.schema, config: db.config },
  });
  return { db, service };
}

describe.each(releases)('SQL rows of release $name', (release) => {
  it('in the inbox still stop a duplicate', async () => {
    // Ids are escaped in the table, and a long one is stored as a digest.
    const ids = ['plain', 'a "quoted" \\ é', 'long'.repeat(200)];
    const messages = ids.map((id, n) => ({ subject: 'jobs.run', job: { n }, id }));
    const { db, service } = await createService({ transactional: true });
    const old = await service.start(release);
    await old.publishAll(messages);
    await old.drained();
    await old.kill();
    expect(await db.count('njs_inbox')).toBe(3);
    const topology = await service.topology();

    const worker = await service.start(current);
    for (const message of messages) await worker.publishAgain(message);
    await worker.publishAll(jobs('jobs.run', [3]));
    await worker.drained();
    await worker.stop();

    expect(numbersOf(worker.starts)).toEqual([3]);
    expect(sorted(await db.effects())).toEqual(range(4));
    expect(sorted(numbersOf(await service.messagesIn('DONE')))).toEqual(range(4));
    expect(await service.topology()).toEqual(topology);
    expect(worker.errors).toEqual([]);
  });

  it('that were staged when it was killed take effect once', async () => {
    const { db, service } = await createService({
      transactional: 'staged',
      concurrency: 1,
      ackWait: '3s',
      retry: { attempts: 1000, backoff: [200] },
    });
    // At the kill, job 0 has committed, 1 has failed, 2 is in its transaction, and the others have not started.
    const old = await service.start(release, { failing: [1], hanging: [2] });
    await old.publishAll(jobs('jobs.run', [0, 1]));
    await old.until(() => old.successes.length >= 1 && old.failures.length >= 2);
    await old.publishAll(jobs('jobs.run', [2]));
    await old.until(() => numbersOf(old.starts).includes(2));
    await old.publishAll([
      { subject: 'jobs.run', job: { n: 3, text: 'é\0' }, id: 'a "quoted" id', headers: { Tenant: 'acme' } },
      ...jobs('jobs.run', [4, 5]),
    ]);
    await old.until(async () => (await db.count('njs_staged')) === 5);
    await old.until(async () => (await old.status()).consumers.every(({ lag, unsettled }) => lag + unsettled === 0));
    await old.until(async () => {
      const [{ attempts }] = await db.query('select attempts::text from njs_staged where sequence = 2');
      return JSON.parse(attempts).failures === old.failures.length;
    });
    await old.kill();
    expect(await db.effects()).toEqual([0]);
    const topology = await service.topology();

    const worker = await service.start(current);
    await worker.drained();
    await worker.stop();

    expect(sorted(await db.effects())).toEqual(range(6));
    expect(sorted(numbersOf(await service.messagesIn('DONE')))).toEqual(range(6));
    const runOf = (n: number) => worker.starts.find((run) => run.n === n);
    expect(runOf(0)).toBeUndefined();
    expect(runOf(1)).toMatchObject({ attempt: old.failures.length + 1 });
    expect(runOf(3)).toMatchObject({ text: 'é\0', id: 'a "quoted" id', sequence: 4, headers: { Tenant: ['acme'] } });
    expect(await db.count('njs_staged')).toBe(0);
    expect(await service.topology()).toEqual(topology);
  });

  it('in the outbox are published once, and in the order of their key', async () => {
    const { db, service } = await createService({ transactional: true });
    const rows = (numbers: number[]) =>
      numbers.map((n) => ({
        subject: 'done.a',
        job: { n },
        key: 'a "key"',
        id: `é-${n}`,
        headers: { Tenant: 'acme' },
      }));
    // No stream holds the subject yet, so the first rows fail and wait for a retry. The last ones are never tried.
    const withoutStream = { module: { streams: [JOBS] } };
    await (await service.start(release, withoutStream)).writeOutboxAndCrash(rows([0, 1, 2]));
    const old = await service.start(release, withoutStream);
    await old.until(async () => (await old.status()).outbox!.failing.length > 0);
    await old.writeOutboxAndCrash(rows([3, 4, 5]));
    expect(await db.count('njs_outbox where sent_at is null')).toBe(6);
    await service.nats.jsm.streams.add({ name: DONE.name, subjects: DONE.subjects });
    const topology = await service.topology();

    const worker = await service.start(current);
    await worker.drained();
    await worker.stop();

    expect(await service.messagesIn('DONE')).toMatchObject(
      range(6).map((n) => ({ n, subject: 'done.a', headers: { 'Nats-Msg-Id': [`é-${n}`], Tenant: ['acme'] } })),
    );
    expect(await service.topology()).toEqual(topology);
    expect(worker.errors).toEqual([]);
  });
});
