import { AckPolicy, RetentionPolicy } from '@nats-io/jetstream';
import { itWith } from '../support/server-features';
import { range, sorted } from '../support/wait';
import { current, releases } from './support/builds';
import { JOBS, jobs, Service } from './support/service';
import { numbersOf } from './support/worker-process';

describe.each(releases)('consumers of release $name', (release) => {
  /** Each subject gets one message that the release handles, and one that it leaves for the current code. */
  async function expectEachToGoOn(createService: () => Promise<Service>, subjects: string[]) {
    const service = await createService();
    const old = await service.start(release);
    await old.publishAll(subjects.map((subject, n) => ({ subject, job: { n } })));
    await old.until(() => old.successes.length >= subjects.length);
    await old.stop();
    for (const [n, subject] of subjects.entries()) await service.nats.js.publish(subject, `{"n":${100 + n}}`);
    const topology = await service.topology();

    const worker = await service.start(current);
    expect(await service.topology()).toEqual(topology);
    await worker.until(() => worker.successes.length >= subjects.length);
    await worker.drained();
    await worker.stop();

    expect(sorted(numbersOf(worker.starts))).toEqual(subjects.map((_, n) => 100 + n));
    expect(worker.errors).toEqual([]);

    // A worker can adopt a name that it finds, so only an empty server shows which names the current code chooses.
    const fresh = await createService();
    await fresh.start(current);
    expect(Object.keys(await fresh.topology()).sort()).toEqual(Object.keys(topology).sort());
  }

  it('keep their names and their places', async () => {
    const longSubject = `jobs.${'long'.repeat(20)}.a+b`;
    const handlers = {
      'jobs.{id}.placed': {},
      'jobs.all.of.>': {},
      [longSubject]: {},
      'jobs.named': { durable: 'named' },
      'jobs.{region}.ordered.{id}': { ordered: { key: ['id', 'region'] } },
      'legacy.run': { bind: true, durable: 'legacy' },
    };
    const createService = async () => {
      const service = await Service.create({ handlers });
      const { streams, consumers } = service.nats.jsm;
      await streams.add({ name: 'LEGACY', subjects: ['legacy.run'] });
      await consumers.add('LEGACY', { durable_name: 'legacy', ack_policy: AckPolicy.Explicit, max_deliver: 5 });
      return service;
    };

    const subjects = ['jobs.1.placed', 'jobs.all.of.it', longSubject, 'jobs.named', 'jobs.eu.ordered.1', 'legacy.run'];
    await expectEachToGoOn(createService, subjects);
  });

  itWith('durableSourcing')('go on copying from a work queue for an ordered handler', async () => {
    const createService = () =>
      Service.create({
        handlers: { 'jobs.{key}.run': { ordered: { key: 'key' } } },
        module: { streams: [{ ...JOBS, retention: RetentionPolicy.Workqueue }] },
      });

    await expectEachToGoOn(createService, ['jobs.a.run', 'jobs.b.run']);
  });

  it('still skip a duplicate of finished work', async () => {
    const message = { subject: 'jobs.run', job: { n: 1 }, id: 'payment-1' };
    const service = await Service.create({ handlers: { 'jobs.run': { idempotency: true } } });
    const old = await service.start(release);
    await old.publish(message);
    await old.until(() => old.successes.length >= 1);
    await old.drained();
    await old.kill();
    const topology = await service.topology();

    const worker = await service.start(current);
    await worker.publishAgain(message);
    await worker.publishAll(jobs('jobs.run', [2]));
    await worker.drained();
    await worker.stop();

    expect(numbersOf(worker.starts)).toEqual([2]);
    expect(await service.topology()).toEqual(topology);
    expect(worker.errors).toEqual([]);
  });

  itWith('consumerReset')('run finished work again after the release reset them with --reprocess', async () => {
    const service = await Service.create({ handlers: { 'jobs.run': { durable: 'run', idempotency: true } } });
    const old = await service.start(release);
    await old.publishAll(jobs('jobs.run', [1, 2]));
    await old.drained();
    await old.stop();
    expect(old.successes).toHaveLength(2);
    await service.cli(release, 'reset run --sequence 2 --reprocess --yes');

    const worker = await service.start(current);
    await worker.drained();
    await worker.stop();

    expect(numbersOf(worker.starts)).toEqual([2]);
    expect(worker.errors).toEqual([]);
  });

  it('count what the release started against the rate limit', async () => {
    const limitedTo = (max: number) => ({ 'jobs.run': { rateLimit: { max, per: '1h' } }, 'jobs.unlimited': {} });
    const service = await Service.create({ handlers: limitedTo(10) });
    const old = await service.start(release);
    await old.publishAll(jobs('jobs.run', range(30)));
    await old.until(() => old.successes.length >= 10);
    await old.stop();
    const topology = await service.topology();

    const worker = await service.start(current, { handlers: limitedTo(12) });
    const startsOf = (subject: string) => worker.starts.filter((run) => run.subject === subject);
    await worker.until(() => startsOf('jobs.run').length >= 2);
    // These round trips are the time in which a worker with budget left would start more.
    await worker.publishAll(jobs('jobs.unlimited', range(20)));
    await worker.until(() => startsOf('jobs.unlimited').length >= 20);
    await worker.stop();

    expect(startsOf('jobs.run')).toHaveLength(2);
    expect(await service.topology()).toEqual(topology);
    expect(worker.errors).toEqual([]);
  });

  itWith('schedules')('get delayed messages, and the current code can replace one that still waits', async () => {
    const service = await Service.create({
      handlers: { 'jobs.run': {} },
      module: { streams: [{ ...JOBS, allow_msg_schedules: true }] },
    });
    await (await service.start(release)).stop();
    const publisher = await service.start(release, { module: { consume: false } });
    await publisher.publishAll([
      { subject: 'jobs.run', job: { n: 1 }, id: 'soon', delay: '2s', headers: { Tenant: 'acme' } },
      { subject: 'jobs.run', job: { n: 2 }, id: 'late', delay: '1h' },
    ]);
    await publisher.kill();
    const topology = await service.topology();

    const worker = await service.start(current);
    await worker.until(() => worker.successes.length >= 1);
    await worker.publishAgain({ subject: 'jobs.run', job: { n: 3 }, id: 'late', delay: '200ms' });
    await worker.until(() => worker.successes.length >= 2);
    await worker.drained();
    await worker.stop();

    expect(worker.starts).toMatchObject([
      { n: 1, id: 'soon', headers: { Tenant: ['acme'] } },
      { n: 3, id: 'late' },
    ]);
    expect(await service.subjectsIn('JOBS')).toEqual(['jobs.run']);
    expect(await service.topology()).toEqual(topology);
    expect(worker.errors).toEqual([]);
  });
});
