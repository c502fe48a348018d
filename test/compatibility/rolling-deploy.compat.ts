import { startDatabase } from '../support/postgres';
import { range } from '../support/wait';
import { type Build, current, releases } from './support/builds';
import { KEYS, Load } from './support/load';
import { Service } from './support/service';
import { numbersOf, type WorkerProcess } from './support/worker-process';

const SUBJECT = 'jobs.{key}.run';
const handler = { ordered: { key: 'key', partitions: 4 }, retry: { backoff: [50] } };
const JOBS_IN_EACH_PHASE = 40;

/** Waits until each of the workers has handled its share of the jobs that are published from here on. */
async function allWork(load: Load, workers: WorkerProcess[]) {
  const firstNew = load.rounds + 1;
  for (const worker of workers) {
    await worker.until(() => worker.successes.filter(({ n }) => n >= firstNew).length >= JOBS_IN_EACH_PHASE);
  }
}

/** Waits until both workers see the same two owners, which shows that they use one lease table. */
async function partitionsAreShared(first: WorkerProcess, second: WorkerProcess) {
  const ownersSeenBy = async (worker: WorkerProcess) =>
    (await worker.status()).consumers[0]!.ordered!.partitions.map(({ owner }) => owner);
  await second.until(async () => {
    const owners = await ownersSeenBy(first);
    const hasTwoOwners = !owners.includes(null) && new Set(owners).size === 2;
    return hasTwoOwners && String(owners) === String(await ownersSeenBy(second));
  });
}

/** Under load, runs the release alone, both, the current code alone, both again, and the release alone. */
async function deployAndRollBack(service: Service, release: Build, end: (worker: WorkerProcess) => Promise<void>) {
  let running = await service.start(release);
  const workers = [running];
  const topology = await service.topology();
  const successes = () => workers.flatMap((worker) => worker.successes);
  const load = new Load(service.nats, () => successes().length);
  await allWork(load, [running]);

  for (const build of [current, release]) {
    const next = await service.start(build);
    workers.push(next);
    expect(await service.topology()).toEqual(topology);
    await partitionsAreShared(running, next);
    await allWork(load, [running, next]);
    await end(running);
    await allWork(load, [next]);
    running = next;
  }

  await load.stop();
  await running.until(() =>
    KEYS.every((key) => successes().some((run) => run.key === key && run.n === load.rounds - 1)),
  );
  await running.drained();
  expect(await running.status()).toMatchObject({ deadLetters: 0 });
  await running.stop();
  expect(await service.topology()).toEqual(topology);
  return { workers, published: range(load.rounds) };
}

describe.each(releases)('a rolling deploy from release $name, and its rollback', (release) => {
  it('run each job of an ordered handler once, and in the order of its key', async () => {
    const service = await Service.create({ handlers: { [SUBJECT]: handler } });

    const { workers, published } = await deployAndRollBack(service, release, (worker) => worker.stop());

    const history = workers.flatMap((worker) => worker.runs).sort((a, b) => a.at - b.at);
    for (const key of KEYS) {
      const runs = history.filter((run) => run.key === key);
      const expected = published.flatMap((n) => {
        const fails = runs.find((run) => run.n === n)?.failures === 1;
        const steps = fails ? ['start 1', 'failure 1', 'start 2', 'success 2'] : ['start 1', 'success 1'];
        return steps.map((step) => `${key} ${n} ${step}`);
      });
      expect(runs.map(({ n, event, attempt }) => `${key} ${n} ${event} ${attempt}`)).toEqual(expected);
      const tokens = runs.map(({ token }) => token!);
      expect(tokens).toEqual(tokens.toSorted((a, b) => a - b));
      expect(tokens.at(-1)).toBeGreaterThan(tokens[0]!);
    }
    expect(workers.flatMap((worker) => worker.errors)).toEqual([]);
  });

  it('commit each job once and in the order of its key, when the outgoing worker is killed', async () => {
    const db = await startDatabase();
    const service = await Service.create({
      handlers: { [SUBJECT]: { ...handler, transactional: true, ackWait: '5s' } },
      db: { schema: db.schema, config: db.config },
    });

    const { published } = await deployAndRollBack(service, release, (worker) => worker.kill());

    const effects = await db.query('select name, n from effects order by id');
    const outgoing = await service.messagesIn('DONE');
    for (const key of KEYS) {
      expect(numbersOf(effects.filter(({ name }) => name === `jobs.${key}.run`))).toEqual(published);
      expect(numbersOf(outgoing.filter(({ subject }) => subject === `done.jobs.${key}.run`))).toEqual(published);
    }
  });
});
