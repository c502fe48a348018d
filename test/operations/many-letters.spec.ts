import { type JetStreamAdmin, NonRetryableError } from 'nest-jetstream';
import { handler, startApp } from '../support/app';
import { cliFor } from '../support/cli';
import { startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { gate, range, sorted, until } from '../support/wait';
import { brokerOf, consumer, failJobs, measure } from './many-letters';

const COUNT = 600;

type Operation = (admin: JetStreamAdmin) => Promise<number>;

const list: Operation = async (admin) => (await admin.listDeadLetters({ consumer })).length;
const filter: Operation = async (admin) => COUNT - (await admin.listDeadLetters({ subject: 'jobs.none' })).length;
const count: Operation = async (admin) => (await admin.redrive({ consumer, dryRun: true })).redriven;
const redrive: Operation = async (admin) => (await admin.redrive({ consumer })).redriven;
const discard: Operation = async (admin) => (await admin.discard({ consumer, all: true })).discarded;

const idsOf = async (admin: JetStreamAdmin) => (await admin.listDeadLetters()).map(({ id }) => id);

describe.each([
  ['ordinary dead letters', undefined],
  ['the backlog of one parked key', 1],
  ['the backlogs of many parked keys', COUNT / 2],
])('among %s', (_, keys) => {
  it.each([
    ['listing, filtering, counting and redriving', [list, filter, count, redrive]],
    ['discarding', [discard]],
  ])('%s shares round trips, and does not search for each dead letter', async (_, operations) => {
    const { startOperator } = await failJobs(await startNats(), { count: COUNT, keys });

    for (const operation of operations) {
      const operator = await startOperator();
      const cost = measure(operator);

      expect(await operation(operator.admin)).toBe(COUNT);

      expect(cost.requests).toBeLessThan(8 * COUNT);
      expect(cost.roundTrips).toBeLessThan(COUNT / 2);
      expect(cost.searches).toBeLessThan(20);
    }
  });

  it('two operators who discard at once count each dead letter once, and leave no key parked', async () => {
    const { startOperator, left } = await failJobs(await startNats(), { count: COUNT, keys });
    const operators = [await startOperator(), await startOperator()];

    const [a, b] = await Promise.all(operators.map(({ admin }) => discard(admin)));

    expect([a! + b!, await left()]).toEqual([COUNT, 0]);
    expect((await operators[0]!.admin.status()).consumers[0]!.ordered?.parkedKeys ?? []).toEqual([]);
  });
});

describe('a redrive of many dead letters', () => {
  it.each([
    ['copies', '_NJS1.redrive.'],
    ['removes', '$JS.API.STREAM.MSG.DELETE.'],
  ])('is finished by two operators, once and in order, after one is killed while it %s a batch', async (_, step) => {
    const nats = await startNats();
    const { startOperator, startMended, runs, left } = await failJobs(nats, { count: 400 });
    const operators = [await startOperator(), await startOperator()];
    const order = (await operators[0]!.admin.listDeadLetters()).map(({ sequence }) => sequence - 1);
    const proxy = await startProxy(nats.server);
    let steps = 0;
    proxy.drops = ({ subject }) => (steps += Number(subject.startsWith(step))) > 150;
    const killed = cliFor(proxy).start(`dlq redrive --consumer ${consumer}`);
    await until(() => steps > 150);
    killed.child.kill('SIGKILL');
    await killed.ended;

    await Promise.all(operators.map(({ admin }) => redrive(admin)));
    await startMended({ concurrency: 1 });
    await until(async () => (await nats.jsm.streams.info('njs1-redrive-shop')).state.messages === 0);

    expect([runs, await left()]).toEqual([order, 0]);
  });

  it('keeps the dead letters whose copies are refused', async () => {
    const nats = await startNats();
    const { startOperator, startMended, runs, left } = await failJobs(nats, { count: 200 });
    const { admin } = await startOperator();
    await admin.redrive({ ids: (await idsOf(admin)).slice(0, 1) });
    let progress = 0;
    const onProgress = (count: number) => (progress = count);
    await nats.jsm.streams.update('njs1-redrive-shop', { max_msgs: 100 });

    await expect(admin.redrive({ consumer, onProgress, batchSize: 128 })).rejects.toThrow('maximum messages');

    expect([progress, await left()]).toEqual([99, 100]);
    await nats.jsm.streams.update('njs1-redrive-shop', { max_msgs: -1 });
    expect(await redrive(admin)).toBe(100);
    await startMended();
    await until(() => runs.length >= 200);
    expect(sorted(runs)).toEqual(range(200));
  });
});

describe('a redrive of parked keys', () => {
  it('frees a key before it has read its long backlog, and the key runs in order', async () => {
    const { startOperator, startMended, runs } = await failJobs(await startNats(), { count: 1000, keys: 1 });
    const operator = await startOperator();
    const cost = measure(operator);

    expect(await operator.admin.redrive({ consumer, key: 'k0' })).toEqual({ redriven: 1000, missing: [] });

    expect(cost.requests).toBeLessThan(500);
    await startMended();
    await until(() => runs.length >= 1000);
    expect(runs).toEqual(range(1000));
  });

  it("counts a long backlog for an operator who may not read the stream's state", async () => {
    const permissions = { publish: { deny: ['$JS.API.STREAM.INFO.njs1-backlog-shop'] } };
    const users = [{ user: 'worker' }, { user: 'operator', password: 'x', permissions }];
    const nats = await startNats(`no_auth_user: worker\nauthorization { users: ${JSON.stringify(users)} }`);
    await failJobs(nats, { count: 300, keys: 1 });
    const { admin } = await startApp(nats, { streams: [], connection: { user: 'operator', pass: 'x' } });

    expect((await admin.redrive({ ids: (await idsOf(admin)).slice(-1), dryRun: true })).redriven).toBe(300);
    expect(await redrive(admin)).toBe(300);
  });

  it('does not search for each of very many keys that are named by id', async () => {
    const { startOperator } = await failJobs(await startNats(), { count: 1200, keys: 1000 });
    const operator = await startOperator();
    const ids = (await operator.admin.listDeadLetters({ reason: 'non-retryable' })).map(({ id }) => id);
    const cost = measure(operator);

    expect(await operator.admin.redrive({ ids })).toEqual({ redriven: 1200, missing: [] });

    expect(cost.searches).toBeLessThan(1000);
    expect(await operator.admin.listDeadLetters()).toEqual([]);
  });

  it('does not search for each key whose failed message was discarded', async () => {
    const { startOperator } = await failJobs(await startNats(), { count: 300, keys: 100 });
    const operator = await startOperator();
    await operator.admin.discard({ consumer, reason: 'non-retryable', all: true });
    const cost = measure(operator);

    expect(await redrive(operator.admin)).toBe(200);

    expect(cost.searches).toBeLessThan(20);
  });

  it('does not free a key that a faster operator has freed, and that has failed again', async () => {
    const nats = await startNats();
    const { startOperator } = await failJobs(nats, { count: 1, keys: 1 });
    let runs = 0;
    const failing = handler('jobs.{key}', { durable: consumer, ordered: { key: 'key', partitions: 1 } }, () => {
      throw new NonRetryableError(`run ${++runs}`);
    });
    const { admin } = await startApp(nats, { controllers: [failing] });
    const slow = await startOperator();
    const broker = brokerOf(slow);
    const [read, held, release] = [broker.read.bind(broker), gate(), gate()];
    broker.read = async (stream, ...rest) => {
      const message = await read(stream, ...rest);
      if (message?.subject.includes('.mark.')) await (held.open(), release.opened);
      return message;
    };
    const late = redrive(slow.admin);
    await held.opened;

    await redrive(admin);
    await until(async () => (await admin.listDeadLetters())[0]?.error.message === 'run 1');
    release.open();

    expect(await late).toBe(0);
    expect(await admin.listDeadLetters()).toMatchObject([{ error: { message: 'run 1' } }]);
  });
});

describe('a discard of a key with versions', () => {
  /** Discards 300 versions, and loses the server after 140 of them are removed. Returns the count that it reported. */
  async function discardSome({ startOperator, stream }: Awaited<ReturnType<typeof failJobs>>) {
    const operator = await startOperator();
    const broker = brokerOf(operator);
    const remove = broker.remove.bind(broker);
    let removals = 0;
    broker.remove = (name, sequence) =>
      name === stream && ++removals > 140 ? Promise.reject(new Error('lost')) : remove(name, sequence);
    let reported = 0;
    const onProgress = (count: number) => (reported = count);
    await expect(operator.admin.discard({ consumer, all: true, onProgress, batchSize: 128 })).rejects.toThrow('lost');
    return reported;
  }
  const failVersions = async () => failJobs(await startNats(), { count: 300, keys: 1, versioned: true });

  it('that fails halfway leaves only dead letters that a redrive runs, and has counted all others', async () => {
    const jobs = await failVersions();
    const { admin } = await jobs.startOperator();
    const ids = await idsOf(admin);

    const reported = await discardSome(jobs);

    expect(await idsOf(admin)).toEqual(ids.slice(reported));
    expect(await admin.getDeadLetter(ids[reported - 1]!)).toBeUndefined();
    expect(await redrive(admin)).toBe(300 - reported);
    await jobs.startMended();
    await until(() => jobs.runs.includes(299));
    expect(jobs.runs).toEqual(range(300).slice(reported));
  });

  it('by two operators at once counts each dead letter once', async () => {
    const { startOperator, left } = await failVersions();
    const operators = [await startOperator(), await startOperator()];

    const [a, b] = await Promise.all(operators.map(({ admin }) => discard(admin)));

    expect([a! + b!, await left()]).toEqual([300, 0]);
  });

  it('that fails halfway is finished by two operators, who count each of the rest once', async () => {
    const jobs = await failVersions();
    const reported = await discardSome(jobs);
    const [a, b] = [(await jobs.startOperator()).admin, (await jobs.startOperator()).admin];

    expect((await a.discard({ consumer, all: true, dryRun: true })).discarded).toBe(300 - reported);
    const counts = await Promise.all([discard(a), discard(b)]);

    expect([reported + counts[0] + counts[1], await jobs.left()]).toEqual([300, 0]);
    expect((await a.status()).consumers[0]!.ordered?.parkedKeys).toEqual([]);
  });
});

describe('`onProgress`', () => {
  it('stops a call at one dead letter by default, and after the batch with `batchSize`', async () => {
    const { startOperator, left } = await failJobs(await startNats(), { count: 100 });
    const { admin } = await startOperator();
    let progress = 0;
    const onProgress = (count: number) => {
      progress = count;
      if (count >= 20) throw new Error('stop');
    };

    await expect(admin.redrive({ consumer, onProgress })).rejects.toThrow('stop');
    expect([progress, await left()]).toEqual([20, 80]);
    await expect(admin.discard({ consumer, all: true, onProgress, batchSize: 8 })).rejects.toThrow('stop');

    expect(progress).toBeGreaterThan(20);
    expect(progress).toBeLessThan(28);
    expect(await left()).toBe(80 - progress);
    for (const batchSize of [0, 1.5, 129]) {
      await expect(admin.redrive({ consumer, batchSize })).rejects.toThrow('a whole number from 1 to 128');
    }
  });
});

it.each([
  ['redrive', redrive],
  ['discard', discard],
])('a %s holds only a few of the largest whole dead letters at a time', async (_, operation) => {
  const { startOperator, stream } = await failJobs(await startNats(), { count: 64, bytes: 780_000 });
  const operator = await startOperator();
  const broker = brokerOf(operator);
  const [read, remove] = [broker.read.bind(broker), broker.remove.bind(broker)];
  const held = new Set<number>();
  let most = 0;
  broker.read = async (name, ...rest) => {
    const message = await read(name, ...rest);
    if (message && name === stream) most = Math.max(most, held.add(message.sequence).size);
    return message;
  };
  broker.remove = (name, sequence) => remove(name, sequence).finally(() => held.delete(sequence));

  expect(await operation(operator.admin)).toBe(64);

  expect(most).toBeLessThan(24);
});
