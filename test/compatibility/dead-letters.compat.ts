import { sorted } from '../support/wait';
import { current, releases } from './support/builds';
import { jobs, MAX_PAYLOAD, Service } from './support/service';
import { numbersOf, type WorkerProcess } from './support/worker-process';

const handlers = { 'jobs.{id}.run': { retry: { attempts: 2, backoff: [10] } } };
// It fits in a message, but not together with a dead letter's own fields.
const LARGE_TEXT = 'é'.repeat((MAX_PAYLOAD - 200) / 2);

describe.each(releases)('dead letters of release $name', (release) => {
  /** Jobs 1 to 3 become dead letters, of which 2 is stored in parts. Job 0 succeeds. */
  async function storeDeadLetters() {
    const service = await Service.create({ handlers });
    const old = await service.start(release, { failing: [1, 2, 3] });
    await old.publishAll([
      { subject: 'jobs.a.run', job: { n: 0 } },
      { subject: 'jobs.b.run', job: { n: 1 }, id: 'first', headers: { Tenant: 'acme' } },
      { subject: 'jobs.c.run', job: { n: 2, text: LARGE_TEXT } },
      { subject: 'jobs.d.run', job: { n: 3 } },
    ]);
    await old.until(() => old.failures.length >= 6);
    await old.drained();
    await old.kill();
    expect(await service.subjectsIn('njs1-dead-shop', '_NJS1.dead.shop.part.>')).not.toEqual([]);

    const { letters } = await service.cli(release, 'dlq list');
    const firstRun = (n: number) => {
      const { id, subject, sequence, headers, text } = old.starts.find((run) => run.n === n)!;
      return { n, id, subject, sequence, headers, ...(text && { text }), attempt: 1 };
    };
    return { service, letters, firstRun, consumer: letters[0].consumer };
  }

  it('are listed, discarded and redriven by the current code', async () => {
    const { service, letters, firstRun, consumer } = await storeDeadLetters();
    const topology = await service.topology();

    const worker = await service.start(current);
    expect(await service.topology()).toEqual(topology);
    expect(letters).toHaveLength(3);
    expect((await service.cli(current, 'dlq list')).letters).toMatchObject(letters);

    const unwanted = letters.find(({ subject }: any) => subject === 'jobs.d.run');
    expect(await service.cli(current, `dlq discard ${unwanted.id} --yes`)).toMatchObject({ discarded: 1 });
    expect(await service.cli(current, `dlq redrive --consumer ${consumer}`)).toMatchObject({ redriven: 2 });
    await worker.until(() => worker.successes.length >= 2);
    await worker.drained();
    await worker.stop();

    expect(worker.starts.toSorted((a, b) => a.n - b.n)).toMatchObject([firstRun(1), firstRun(2)]);
    expect(await service.subjectsIn('njs1-dead-shop')).toEqual([]);
    expect(worker.errors).toEqual([]);
  });

  it('that the release redrove while no worker ran are handled by the current code', async () => {
    const { service, firstRun, consumer } = await storeDeadLetters();
    expect(await service.cli(release, `dlq redrive --consumer ${consumer}`)).toMatchObject({ redriven: 3 });
    const topology = await service.topology();

    const worker = await service.start(current, { failing: [3] });
    expect(await service.topology()).toEqual(topology);
    await worker.until(async () => worker.successes.length >= 2 && (await worker.status()).deadLetters === 1);
    await worker.drained();
    await worker.stop();

    expect(worker.successes.toSorted((a, b) => a.n - b.n)).toMatchObject([firstRun(1), firstRun(2)]);
    expect(sorted(numbersOf(worker.starts))).toEqual([1, 2, 3, 3]);
    expect((await service.cli(current, 'dlq list')).letters).toMatchObject([{ subject: 'jobs.d.run', attempts: 2 }]);
    expect(await service.subjectsIn('njs1-redrive-shop')).toEqual([]);
    expect(worker.errors).toEqual([]);
  });

  it('that did not fit in a full dead-letter queue are stored without running the handler again', async () => {
    const service = await Service.create({ handlers: { 'jobs.run': { ackWait: '3s', retry: { attempts: 1 } } } });
    const old = await service.start(release, { failing: [1, 2], module: { deadLetters: { maxMessages: 1 } } });
    await old.publishAll(jobs('jobs.run', [1]));
    await old.until(async () => (await old.status()).deadLetters === 1);
    await old.publishAll(jobs('jobs.run', [2]));
    await old.until(() => old.errors.some(({ source }) => source === 'dead-letter'));
    await old.stop();
    const topology = await service.topology();

    const worker = await service.start(current, { module: { deadLetters: { maxMessages: 10 } } });
    await worker.drained();
    await worker.stop();

    expect(worker.starts).toEqual([]);
    expect((await service.cli(current, 'dlq list')).letters).toMatchObject([
      { sequence: 1 },
      { sequence: 2, reason: 'exhausted', attempts: 1, error: { message: 'job 2 failed at attempt 1' } },
    ]);
    expect(await service.topology()).toEqual(topology);
  });
});

describe.each(releases)('large messages that the current code stored in parts, for release $name', (release) => {
  // Releases store the first of these whole, and the second in larger parts.
  const texts = ['x'.repeat(MAX_PAYLOAD * 0.875), LARGE_TEXT];
  const largeJobs = (subject: string) => texts.map((text, n) => ({ subject, job: { n, text } }));
  const textsOf = ({ successes }: WorkerProcess) => successes.toSorted((a, b) => a.n - b.n).map(({ text }) => text);
  const partsIn = (service: Service, kind: string) =>
    service.subjectsIn(`njs1-${kind}-shop`, `_NJS1.${kind}.shop.part.>`);

  it.each([
    ['the release', release],
    ['the current code', current],
  ])('are listed and handled after a redrive by %s', async (_, operator) => {
    const service = await Service.create({ handlers });
    const worker = await service.start(current, { failing: [0, 1] });
    await worker.publishAll(largeJobs('jobs.a.run'));
    await worker.until(() => worker.failures.length >= 4);
    await worker.drained();
    await worker.stop();
    expect(await partsIn(service, 'dead')).toHaveLength(4);

    const { letters } = await service.cli(release, 'dlq list');
    expect(letters).toHaveLength(2);
    expect((await service.cli(current, 'dlq list')).letters).toMatchObject(letters);
    expect(await service.cli(operator, 'dlq redrive --all')).toMatchObject({ redriven: 2 });
    expect(await partsIn(service, 'redrive')).toHaveLength(operator === current ? 4 : 2);
    const old = await service.start(release);
    await old.until(() => old.successes.length >= 2);
    await old.until(async () => (await service.subjectsIn('njs1-redrive-shop')).length === 0);
    await old.stop();

    expect(textsOf(old)).toEqual(texts);
    expect(await service.subjectsIn('njs1-dead-shop')).toEqual([]);
    expect(old.errors).toEqual([]);
  });

  it("run in order from a parked key's backlog", async () => {
    const ordered = { key: 'key', partitions: 2 };
    const service = await Service.create({ handlers: { 'jobs.{key}.run': { ordered, retry: { attempts: 1 } } } });
    const worker = await service.start(current, { failing: [0] });
    await worker.publishAll(largeJobs('jobs.a.run'));
    await worker.until(async () => (await partsIn(service, 'backlog')).length === 4);
    await worker.drained();
    await worker.stop();

    const old = await service.start(release);
    expect(await service.cli(release, 'dlq redrive --all')).toMatchObject({ redriven: 2 });
    await old.until(() => old.successes.length >= 2);
    await old.until(async () => (await service.subjectsIn('njs1-backlog-shop')).length === 0);
    await old.stop();

    expect(old.starts.map(({ text }) => text)).toEqual(texts);
    expect(old.errors).toEqual([]);
  });
});
