import type { JetStreamContext, JetStreamHandlerOptions } from 'nest-jetstream';
import { startApp } from '../support/app';
import { type Nats, startNats } from '../support/nats-server';
import { startTcpProxy } from '../support/proxy';
import { range, until } from '../support/wait';
import { ordered } from './support';

const KB = 1024;
const job = (key: string, version: number, bytes = 0) => ({
  subject: `jobs.${key}.run`,
  data: { version, padding: 'x'.repeat(bytes) },
  version,
});

async function backlogLength({ jsm }: Nats) {
  const { state } = await jsm.streams.info('njs1-backlog-shop', { subjects_filter: '*.*.*.letter.>' });
  return Object.keys(state.subjects ?? {}).length;
}

/** Counts the reads of backlogs that any client makes from now on. */
async function countReads({ nc }: Nats) {
  const subscription = nc.subscribe('$JS.API.STREAM.MSG.GET.njs1-backlog-shop', { callback: () => {} });
  await nc.flush();
  return async () => (await nc.flush(), subscription.getReceived());
}

describe('the messages of keys that wait for a version', () => {
  async function start(maxBufferedBytes: number, partitions = 1) {
    const nats = await startNats();
    const runs: string[] = [];
    const options = { ordered: { key: 'key', partitions, versioned: { gapTimeout: '55s' } } } as const;
    const controllers = [ordered(options, (_, ctx) => runs.push(`${ctx.key} ${ctx.version}`))];
    return { nats, runs, ...(await startApp(nats, { controllers, maxBufferedBytes })) };
  }

  it('move to the backlog beyond an eighth of maxBufferedBytes, and still run in order', async () => {
    const { nats, runs, publisher, errors } = await start(8192 * KB);

    await publisher.publishMany(range(20).map((key) => job(`k${key}`, 2, 200 * KB)));
    await until(async () => (await backlogLength(nats)) >= 15);
    await publisher.publishMany(range(20).map((key) => job(`k${key}`, 1)));

    await until(() => runs.length === 40);
    for (const key of range(20)) {
      expect(runs.filter((run) => run.startsWith(`k${key} `))).toEqual([`k${key} 1`, `k${key} 2`]);
    }
    expect(errors).toEqual([]);
  });

  it('make room for a missing version that needs the whole budget', async () => {
    const { nats, runs, publisher, errors } = await start(512 * KB, 16);

    await publisher.publishMany([job('a', 2, 50 * KB), job('b', 1)]);
    await until(() => runs.length === 1);
    await publisher.publishMany([job('a', 1, 1020 * KB)]);

    await until(() => runs.length === 3);
    expect([runs, errors]).toEqual([['b 1', 'a 1', 'a 2'], []]);
    await until(async () => (await backlogLength(nats)) === 0);
  });
});

it.each([
  ['backlogs', 'park'],
  ['redriven dead letters that are stored in parts', 'skip'],
] as const)('reads only 16 MB of %s at a time, whatever the concurrency', async (_, onExhausted) => {
  const nats = await startNats();
  const jobs = { fail: true, running: 0, peak: 0, done: 0, lastStart: 0 };
  const run = async () => {
    if (jobs.fail) throw new Error('down');
    jobs.peak = Math.max(jobs.peak, ++jobs.running);
    jobs.lastStart = performance.now();
    // The jobs last until no more of them start.
    await until(() => performance.now() - jobs.lastStart > 1000);
    jobs.running--;
    jobs.done++;
  };
  const options = { concurrency: 100, retry: { attempts: 1 }, ordered: { key: 'key', onExhausted } };
  const { publisher, admin } = await startApp(nats, { controllers: [ordered(options, run)] });
  for (const key of range(30)) await publisher.publishMany([job(`k${key}`, 1, 1024 * KB - 250)]);
  await until(async () => (await admin.redrive({ consumer: 'run', dryRun: true })).redriven === 30);

  jobs.fail = false;
  await admin.redrive({ consumer: 'run' });

  await until(() => jobs.done === 30);
  expect(jobs.peak).toBeLessThanOrEqual(17);
});

it('keeps the order of parked keys that are redriven while a new owner reads their records', async () => {
  const nats = await startNats();
  const keys = range(100).map((key) => `k${key}`);
  const options = { retry: { attempts: 1 }, ordered: { key: 'key', partitions: 1 } };
  const failing = await startApp(nats, { controllers: [ordered(options, () => Promise.reject(new Error('down')))] });
  await failing.publisher.publishMany(keys.map((key) => job(key, 1)));
  await until(async () => (await backlogLength(nats)) === keys.length);
  await failing.app.close();
  const { publisher, admin } = await startApp(nats);
  await publisher.publishMany(keys.map((key) => job(key, 2)));
  // The redrive comes when one read has found the end of the records, and others are still on their way there.
  let isReading = false;
  let redriven: Promise<unknown> | undefined;
  const proxy = await startTcpProxy(nats.server, () => ({
    up(chunk, pass) {
      isReading ||= /\.mark\.\w+\.0\.\*/.test(String(chunk));
      pass(chunk);
    },
    down(chunk, pass) {
      if (isReading && chunk.includes('no message found')) redriven ??= admin.redrive({ consumer: 'run' });
      if (redriven) void redriven.then(() => pass(chunk));
      else pass(chunk);
    },
  }));
  const runs = new Map(keys.map((key) => [key, [] as number[]]));

  const controllers = [ordered(options, ({ version }, { key }) => runs.get(key!)!.push(version))];
  await startApp({ url: `nats://127.0.0.1:${proxy.port}` }, { controllers });

  await until(() => [...runs.values()].flat().length === 2 * keys.length);
  expect([...runs].filter(([, versions]) => String(versions) !== '1,2')).toEqual([]);
});

describe('a long backlog of versions', () => {
  async function start(versioned: { gapTimeout: number; onGap: 'park' | 'skip' }, versions: number[]) {
    const nats = await startNats();
    const runs: number[] = [];
    const options = { retry: { attempts: 1 }, ordered: { key: 'key', partitions: 1, versioned } };
    const failing = await startApp(nats, { controllers: [ordered(options, () => Promise.reject(new Error('down')))] });
    await failing.publisher.publishMany(versions.map((version) => job('a', version)));
    await until(async () => (await backlogLength(nats)) === versions.length);
    await failing.app.close();
    // The key is freed while no worker runs, so that only the worker's reads are counted.
    await (await startApp(nats)).admin.redrive({ consumer: 'run' });
    const reads = await countReads(nats);
    return {
      runs,
      reads,
      work: (run = async () => {}) =>
        startApp(nats, { controllers: [ordered(options, (_, ctx) => (runs.push(ctx.version!), run()))] }),
    };
  }

  it('is not read again for each gap', async () => {
    const versions = range(330).flatMap((n) => (n % 11 === 10 ? [] : n + 1));
    const { runs, reads, work } = await start({ gapTimeout: 1, onGap: 'skip' }, versions);

    await work();

    await until(() => runs.length === versions.length);
    expect(runs).toEqual(versions);
    expect(await reads()).toBeLessThan(3 * versions.length);
  });

  it('is not read to its end before its key continues after a gap', async () => {
    const versions = range(300).map((n) => n + 3);
    const { runs, reads, work } = await start({ gapTimeout: 1, onGap: 'park' }, versions);
    let readsAtStart: number | undefined;

    await work(async () => void (readsAtStart ??= await reads()));

    await until(() => runs.length === versions.length);
    expect(runs).toEqual(versions);
    expect(readsAtStart).toBeLessThan(30);
  });
});

describe('behind a copy that is at its size limit', () => {
  async function start(options: JetStreamHandlerOptions, first: ReturnType<typeof job>, last: ReturnType<typeof job>) {
    const nats = await startNats();
    const others = range(12).map((key) => job(`k${key}`, 1, 400 * KB));
    const { publisher } = await startApp(nats);
    for (const each of [first, ...others, last]) await publisher.publishMany([each]);
    const runs: string[] = [];
    const run = (_: unknown, { key, version }: JetStreamContext) => {
      if (key === 'failing') throw new Error('down');
      runs.push(`${key} ${version}`);
    };
    const ordering = { key: 'key', partitions: 1, maxBytes: 3072 * KB, ...options.ordered };
    return { runs, ...(await startApp(nats, { controllers: [ordered({ ...options, ordered: ordering }, run)] })) };
  }

  it('a key that waits for a retry does not keep other messages out of the copy', async () => {
    const { runs } = await start({ retry: { backoff: ['55s'] } }, job('failing', 1), job('b', 1));

    await until(() => runs.length === 13);
  });

  it('a gap does not time out while its version waits to be copied', async () => {
    const versioned = { gapTimeout: 1, onGap: 'skip' } as const;
    const { runs, errors } = await start({ ordered: { key: 'key', versioned } }, job('a', 2), job('a', 1));

    await until(() => runs.includes('a 2'));

    expect([runs.filter((run) => run.startsWith('a')), errors]).toEqual([['a 1', 'a 2'], []]);
  });
});
