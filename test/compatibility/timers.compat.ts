import { allSettled, startApp } from '../support/app';
import { startDatabase } from '../support/postgres';
import { until } from '../support/wait';
import { describeWithTimers, later } from '../timers/support';
import { current, releases } from './support/builds';
import { DONE, JOBS, Service } from './support/service';
import { numbersOf } from './support/worker-process';

describeWithTimers('a timer in the outbox', () => {
  it.each(releases)('is left for the current code by a relay of release $name', async (release) => {
    const db = await startDatabase();
    const service = await Service.create({
      handlers: { 'jobs.run': {} },
      module: { streams: [{ ...JOBS, allow_msg_schedules: true }, DONE] },
      db: { schema: db.schema, config: db.config },
    });
    const rows = [
      { subject: 'jobs.run', job: { n: 0 }, timer: 't', delay: '1h' as const },
      { subject: 'jobs.run', job: { n: 1 }, timer: 't', delay: 1 },
      { subject: 'done.a', job: { n: 2 } },
    ];
    await (await service.start(current)).writeOutboxAndCrash(rows);

    const old = await service.start(release);
    await old.until(async () => (await db.count('njs_outbox where retry_at is not null')) === 2);
    expect(await service.subjectsIn('JOBS')).toEqual([]);
    expect(numbersOf(await service.messagesIn('DONE'))).toEqual([2]);
    await old.kill();
    const worker = await service.start(current);

    await until(() => worker.starts.length > 0);
    expect([numbersOf(worker.starts), await service.subjectsIn('JOBS')]).toEqual([[1], ['jobs.run']]);
  });
});

describeWithTimers('the bookkeeping of timers', () => {
  it.each(releases)('reaches no handler of the whole stream in release $name', async (release) => {
    const streams = [{ ...JOBS, allow_msg_schedules: true }];
    const service = await Service.create({ handlers: { '>': { stream: 'JOBS' } }, module: { streams } });
    const old = await service.start(release);
    const { publisher } = await startApp(service.nats, { service: 'other', streams });

    await publisher.publish('jobs.run', { n: 0 }, later);
    await publisher.cancel('jobs.run', 't');
    await publisher.publish('jobs.run', { n: 1 }, { timer: 't', at: '2020-01-01' });
    await publisher.cancel('jobs.run', 't');

    await allSettled(service.nats);
    await old.until(() => old.starts.length > 0);
    expect([numbersOf(old.starts), old.errors, (await old.status()).deadLetters]).toEqual([[1], [], 0]);
  });
});
