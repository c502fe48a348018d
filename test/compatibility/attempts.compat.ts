import { range } from '../support/wait';
import { current, releases } from './support/builds';
import { jobs, Service } from './support/service';

describe.each(releases)('attempt records of release $name', (release) => {
  it('let the current code go on counting failures', async () => {
    const allowing = (attempts: number) => ({ 'jobs.run': { retry: { attempts, backoff: [200] } } });
    const service = await Service.create({ handlers: allowing(1000), failing: [1] });
    const old = await service.start(release);
    await old.publishAll(jobs('jobs.run', [1]));
    await old.until(() => old.failures.length >= 3);
    await old.stop();
    const topology = await service.topology();

    const attempts = old.failures.length + 2;
    const worker = await service.start(current, { handlers: allowing(attempts) });
    await worker.drained();
    await worker.stop();

    expect([...old.starts, ...worker.starts].map(({ attempt }) => attempt)).toEqual(range(attempts).map((n) => n + 1));
    expect((await service.cli(current, 'dlq list')).letters).toMatchObject([{ reason: 'exhausted', attempts }]);
    expect(await service.topology()).toEqual(topology);
    expect(worker.errors).toEqual([]);
  });

  it('cannot be run early, and the refusal leaves them as they are', async () => {
    const retry = { backoff: ['1h'] };
    const service = await Service.create({
      handlers: {
        'jobs.run': { durable: 'plain', retry },
        'jobs.{key}.run': { durable: 'ordered', ordered: { key: 'key', partitions: 1 }, retry },
      },
    });
    const old = await service.start(release, { failing: [1, 2] });
    await old.publishAll([...jobs('jobs.run', [1]), ...jobs('jobs.a.run', [2])]);
    await old.until(async () => (await service.cli(current, 'retries list')).retries.length === 2);

    for (const line of ['retries run 1 --consumer plain', 'retries run 2 --consumer ordered']) {
      await expect(service.cli(current, line)).rejects.toMatchObject({ code: 5 });
    }
    await old.stop();
    const worker = await service.start(current);

    expect(await service.cli(current, 'retries run 2 --consumer ordered')).toMatchObject({ retried: true });
    await worker.until(() => worker.successes.length === 1);
    expect([old.starts.length, worker.starts, old.errors]).toMatchObject([2, [{ n: 2, attempt: 2 }], []]);
  });

  it('take over from those of the current code after a rollback, also after an early retry', async () => {
    const service = await Service.create({
      handlers: { 'jobs.run': { durable: 'plain', retry: { backoff: ['1h'] } } },
    });
    const worker = await service.start(current, { failing: [1] });
    await worker.publishAll(jobs('jobs.run', [1]));
    await worker.until(() => worker.failures.length === 1);
    await worker.stop();
    const old = await service.start(release);

    expect(await service.cli(current, 'retries run 1 --consumer plain')).toMatchObject({ retried: true });

    await old.drained();
    await old.stop();
    expect([old.starts, old.errors]).toMatchObject([[{ n: 1, attempt: 2 }], []]);
    expect(await service.subjectsIn('KV_njs1-attempts-shop')).toEqual([]);
  });

  it('let the current code give up a message that crashed the release', async () => {
    const handlers = { 'jobs.run': { ackWait: '2s', retry: { maxCrashes: 3 } } };
    const service = await Service.create({ handlers, crashing: [1] });
    const publisher = await service.start(release, { module: { consume: false } });
    await publisher.publishAll(jobs('jobs.run', [1]));
    await publisher.stop();
    // After two crashes the message runs alone, and only the attempt record says that it crashed then too.
    for (let crashes = 0; crashes < 3; crashes++) {
      const old = service.spawn(release);
      await old.until(() => old.starts.length === 1);
      await old.exited;
    }
    const topology = await service.topology();

    const worker = await service.start(current, { crashing: [] });
    await worker.drained();
    await worker.stop();

    expect(worker.starts).toEqual([]);
    expect((await service.cli(current, 'dlq list')).letters).toMatchObject([{ reason: 'crashed', sequence: 1 }]);
    expect(await service.topology()).toEqual(topology);
  });
});
