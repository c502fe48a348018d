import { range } from '../support/wait';
import { current, releases } from './support/builds';
import { jobs, Service } from './support/service';
import { numbersOf, type WorkerProcess } from './support/worker-process';

const SUBJECT = 'jobs.{key}.run';
const ordered = { key: 'key', partitions: 4 };

const orderedStatusOf = async (worker: WorkerProcess) => (await worker.status()).consumers[0]!.ordered!;
const startsOf = (worker: WorkerProcess, key: string) => numbersOf(worker.starts.filter((run) => run.key === key));

describe.each(releases)('ordered keys of release $name', (release) => {
  it('stay parked after a kill, and run their backlog in order after a redrive', async () => {
    const service = await Service.create({
      handlers: { [SUBJECT]: { ordered, ackWait: '5s', retry: { attempts: 1 } } },
    });
    const old = await service.start(release, { failing: [1] });
    await old.publishAll([...jobs('jobs.parked.run', [0, 1, 2, 3]), ...jobs('jobs.free.run', [10, 11])]);
    await old.until(() => old.successes.length >= 3);
    await old.drained();
    const { parkedKeys } = await orderedStatusOf(old);
    await old.kill();
    const { letters } = await service.cli(release, 'dlq list');
    expect(letters.map(({ reason }: any) => reason)).toEqual(['exhausted', 'parked', 'parked']);
    const topology = await service.topology();

    const worker = await service.start(current);
    expect(await service.topology()).toEqual(topology);
    expect((await orderedStatusOf(worker)).parkedKeys).toMatchObject(parkedKeys);
    expect((await service.cli(current, 'dlq list')).letters).toMatchObject(letters);
    await worker.publishAll([...jobs('jobs.parked.run', [4]), ...jobs('jobs.free.run', [12])]);
    await worker.until(() => worker.successes.length >= 1);
    await worker.drained();
    expect(numbersOf(worker.starts)).toEqual([12]);

    await service.cli(current, `dlq redrive --consumer ${letters[0].consumer} --key parked`);
    await worker.publishAll(jobs('jobs.parked.run', [5]));
    await worker.until(() => numbersOf(worker.successes).includes(5));
    await worker.stop();

    expect(startsOf(worker, 'parked')).toEqual([1, 2, 3, 4, 5]);
    expect(startsOf(worker, 'free')).toEqual([12]);
    expect(await service.subjectsIn('njs1-backlog-shop')).toEqual([]);
  });

  it('that the release redrove while no worker ran go on by themselves', async () => {
    const service = await Service.create({ handlers: { [SUBJECT]: { ordered, retry: { attempts: 1 } } } });
    const old = await service.start(release, { failing: [0] });
    await old.publishAll(jobs('jobs.a.run', [0, 1, 2]));
    await old.until(() => old.failures.length >= 1);
    await old.drained();
    await old.stop();
    expect(await service.cli(release, 'dlq redrive --all')).toMatchObject({ redriven: 3 });
    await service.nats.js.publish('jobs.a.run', JSON.stringify({ n: 3 }));
    const topology = await service.topology();

    const worker = await service.start(current);
    await worker.until(() => numbersOf(worker.successes).includes(3));
    await worker.stop();

    expect(startsOf(worker, 'a')).toEqual([0, 1, 2, 3]);
    expect(await service.topology()).toEqual(topology);
    expect(worker.errors).toEqual([]);
  });

  it('that wait for a retry keep their attempts and their backlog', async () => {
    const retry = { attempts: 1000, backoff: [500] };
    const service = await Service.create({ handlers: { [SUBJECT]: { ordered, retry } } });
    const old = await service.start(release, { failing: [0] });
    // A waiting key keeps up to 16 messages in memory, and moves the rest to its backlog.
    await old.publishAll(jobs('jobs.a.run', range(40)));
    await old.until(
      async () => old.failures.length >= 2 && (await service.subjectsIn('njs1-backlog-shop')).length >= 16,
    );
    await old.stop();
    const topology = await service.topology();

    const worker = await service.start(current);
    await worker.publishAll(jobs('jobs.a.run', [40]));
    await worker.until(() => numbersOf(worker.successes).includes(40));
    await worker.stop();

    expect(startsOf(worker, 'a')).toEqual(range(41));
    expect(worker.starts[0]!.attempt).toBe(old.failures.length + 1);
    expect(await service.subjectsIn('njs1-backlog-shop')).toEqual([]);
    expect(await service.topology()).toEqual(topology);
    expect(worker.errors).toEqual([]);
  });

  it('keep their version, and the versions that wait behind a gap', async () => {
    const versions = (numbers: number[]) => numbers.map((n) => ({ subject: 'jobs.a.run', job: { n }, version: n }));
    const versioned = { gapTimeout: '1h' };
    const service = await Service.create({ handlers: { [SUBJECT]: { ordered: { ...ordered, versioned } } } });
    const old = await service.start(release);
    await old.publishAll(versions([1, 2, 5, 4]));
    await old.until(
      async () => old.successes.length >= 2 && (await service.subjectsIn('njs1-backlog-shop')).length === 2,
    );
    await old.stop();
    const topology = await service.topology();

    const worker = await service.start(current);
    await worker.publishAll(versions([1, 2, 3, 6]));
    await worker.until(() => numbersOf(worker.successes).includes(6));
    await worker.stop();

    expect(startsOf(worker, 'a')).toEqual([3, 4, 5, 6]);
    expect(await service.topology()).toEqual(topology);
    expect(worker.errors).toEqual([]);
  });
});
