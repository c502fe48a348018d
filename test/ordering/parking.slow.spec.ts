import { NonRetryableError } from 'nest-jetstream';
import { startApp } from '../support/app';
import { gate, range, until } from '../support/wait';
import { decode, finished, ordered, parked, startOrderedWorker, startOrdering, timeline, violations } from './support';

const jobs = (key: string, from: number, to: number) => range(to - from).map((n) => ({ key, n: from + n }));
const onePartition = { key: 'key', partitions: 1 };

describe('a key in a long backoff that then fails permanently', () => {
  it('is parked in order past the ack window and a crash, while other keys go on, and a redrive resumes it in order', async () => {
    const { nats, app, send, status } = await startOrdering();
    const handler = {
      ordered: onePartition,
      ackWait: '1s',
      maxAckPending: 50,
      retry: { attempts: 2, backoff: ['4s'] },
    };
    const workers = [await startOrderedWorker({ url: nats.url, handler })];
    await send([{ key: 'bad', n: 0, failures: 2 }, ...jobs('bad', 1, 200), ...jobs('good', 0, 100)]);

    await until(() => finished(workers) === 100);
    expect(workers[0]!.seen('fail')).toHaveLength(1);
    expect(await app.admin.listDeadLetters()).toEqual([]);
    await parked(app, 200);
    await send([...jobs('bad', 200, 300), ...jobs('good', 100, 110)]);
    workers[0]!.signal('SIGKILL');
    // With a third attempt, the job passes after the redrive.
    workers.push(
      await startOrderedWorker({
        url: nats.url,
        handler: { ...handler, retry: { attempts: 3, backoff: [200] } },
      }),
    );
    const letters = await parked(app, 300);
    await until(() => finished(workers) === 110);

    expect(letters.map((letter) => decode(letter).n)).toEqual(range(300));
    expect(letters[0]).toMatchObject({
      key: 'bad',
      subject: 'jobs.bad.run',
      stream: 'JOBS',
      sequence: 1,
      reason: 'exhausted',
      attempts: 2,
      error: { message: 'job 0 failed' },
    });
    expect(letters[1]).toMatchObject({ reason: 'parked', sequence: 2, attempts: 0 });
    expect((await status()).ordered!.parkedKeys).toMatchObject([
      { key: 'bad', reason: 'exhausted', error: 'job 0 failed' },
    ]);

    const results = await Promise.all(range(2).map(() => app.admin.redrive({ consumer: 'run' })));
    await send(jobs('bad', 300, 320));
    await until(() => finished(workers) === 430);

    expect(results.map(({ redriven }) => redriven).sort()).toEqual([0, 300]);
    expect(
      workers[1]!
        .seen('start')
        .filter(({ key, n }) => key === 'bad' && n === 0)
        .map(({ attempt }) => attempt),
    ).toEqual([1, 2, 3]);
    expect(violations(timeline(workers), [workers[0]!.pid])).toEqual([]);
    expect([await app.admin.listDeadLetters(), (await status()).ordered!.parkedKeys]).toEqual([[], []]);
    await until(async () => (await nats.jsm.streams.info('njs1-backlog-shop')).state.messages === 0);
  });
});

describe('a key that waits for a retry', () => {
  it('takes no concurrency slot, and when the retry succeeds its backlog runs in order, across a restart', async () => {
    const { nats, send } = await startOrdering();
    const config = {
      url: nats.url,
      handler: { ordered: onePartition, concurrency: 1, maxAckPending: 40, retry: { backoff: ['3s'] } },
    };
    const workers = [await startOrderedWorker(config)];
    await send([{ key: 'slow', n: 0, failures: 1 }, ...jobs('slow', 1, 150), ...jobs('good', 0, 5)]);
    await until(() => finished(workers) === 5);
    expect(workers[0]!.seen('end').map(({ key }) => key)).not.toContain('slow');

    await until(() => finished(workers) > 30);
    workers[0]!.signal('SIGTERM');
    workers.push(await startOrderedWorker(config));
    await send(jobs('slow', 150, 160));
    await until(() => finished(workers) === 165);

    expect(violations(timeline(workers))).toEqual([]);
  });
});

describe('a message that is given up', () => {
  async function start(options = {}) {
    const context = await startOrdering();
    const runs: string[] = [];
    const broken = new Set(['a1', 'b0']);
    const controllers = [
      ordered({ ordered: { key: 'key', ...options } }, ({ n }, ctx) => {
        if (broken.has(`${ctx.key}${n}`)) throw new NonRetryableError('broken');
        runs.push(`${ctx.key}${n}`);
      }),
    ];
    const worker = await startApp(context.nats, { controllers });
    return {
      ...context,
      runs,
      broken,
      worker,
      of: (key: string) => runs.filter((run) => run.startsWith(key)),
    };
  }

  it("with 'skip' is an ordinary dead letter, and its key goes on", async () => {
    const { app, send, runs } = await start({ onExhausted: 'skip' });
    await send(jobs('a', 0, 4));
    await until(() => runs.length === 3);

    const letters = await app.admin.listDeadLetters();
    expect(runs).toEqual(['a0', 'a2', 'a3']);
    expect(letters).toMatchObject([
      { consumer: 'run', subject: 'jobs.a.run', stream: 'JOBS', sequence: 2, reason: 'non-retryable' },
    ]);
    expect(await app.admin.discard({ ids: [letters[0]!.id] })).toEqual({ discarded: 1, missing: [] });
    expect(await app.admin.listDeadLetters()).toEqual([]);
  });

  it('can be discarded, and the rest of its key redriven by one id, leaving other keys parked', async () => {
    const { app, send, of } = await start();
    await send([...jobs('a', 0, 4), ...jobs('b', 0, 2)]);
    const letters = (await parked(app, 5)).filter(({ key }) => key === 'a');

    await app.admin.discard({ consumer: 'run', ids: [letters[0]!.id] });
    await parked(app, 4);
    expect(await app.admin.redrive({ consumer: 'run', ids: [letters[2]!.id] })).toEqual({
      redriven: 2,
      missing: [],
    });
    await until(() => of('a').length === 3);

    expect([of('a'), of('b')]).toEqual([['a0', 'a2', 'a3'], []]);
    expect((await app.admin.listDeadLetters()).map(({ key }) => key)).toEqual(['b', 'b']);
    expect(await app.admin.redrive({ ids: [letters[0]!.id] })).toEqual({ redriven: 0, missing: [letters[0]!.id] });
  });

  it('parks its key again if it fails again', async () => {
    const { app, send, worker, of } = await start();
    let parkings = 0;
    worker.server.on('deadLetter', () => parkings++);
    await send(jobs('a', 0, 3));
    await parked(app, 2);

    await app.admin.redrive({ consumer: 'run' });
    await until(() => parkings === 2);

    expect(await parked(app, 2)).toMatchObject([{ reason: 'non-retryable' }, { reason: 'parked' }]);
    expect(of('a')).toEqual(['a0']);
  });

  it('frees its key when all its letters are discarded', async () => {
    const { app, send, of } = await start();
    await send(jobs('a', 0, 3));
    await parked(app, 2);
    await expect(app.admin.discard({ consumer: 'run' })).rejects.toThrow('either `ids` or `all: true`');

    expect(await app.admin.discard({ consumer: 'run', all: true })).toEqual({ discarded: 2, missing: [] });
    await send(jobs('a', 3, 4));

    await until(() => of('a').length === 2);
    expect(of('a')).toEqual(['a0', 'a3']);
  });

  it('is kept whole however large, and pages with the ordinary letters', async () => {
    const { nats, app, broken, runs } = await start({ key: (job: { key: string }) => job.key });
    const large = JSON.stringify({ key: 'a', n: 1, filler: '' });
    const body = large.replace('""', `"${'x'.repeat(1024 * 1024 - large.length)}"`);
    for (const data of [body, '{"key":"a","n":2}', '{"n":3}']) await nats.js.publish('jobs.x.run', data);
    await parked(app, 3);

    const pages = [];
    for (let page; (page = await app.admin.listDeadLetters({ limit: 1, after: pages.at(-1)?.id })).length > 0;)
      pages.push(page[0]!);
    expect(pages.map(({ reason }) => reason)).toEqual(['invalid', 'non-retryable', 'parked']);
    expect(Buffer.from(pages[1]!.data).toString() === body).toBe(true);
    broken.clear();
    await app.admin.redrive({ consumer: 'run' });
    await until(
      async () => runs.length === 2 && (await nats.jsm.streams.info('njs1-backlog-shop')).state.messages === 0,
    );
  });
});

describe('many keys that wait at once', () => {
  it('do not fill the ack window between them', async () => {
    const { nats, send } = await startOrdering();
    let ran = false;
    const options = { ordered: onePartition, maxAckPending: 80, retry: { backoff: ['50s'] } };
    await startApp(nats, {
      controllers: [
        ordered(options, (_, ctx) => (ctx.key === 'good' ? (ran = true) : Promise.reject(new Error('no')))),
      ],
    });

    await send([...range(40).flatMap((key) => jobs(`k${key}`, 0, 5)), ...jobs('good', 0, 1)]);

    await until(() => ran);
  });
});

describe('a parked key whose partition stream is recreated', () => {
  async function parkAndRemoveStream() {
    const context = await startOrdering();
    const start = (options = {}) =>
      startApp(context.nats, {
        controllers: [
          ordered({ ordered: onePartition, ...options }, () => Promise.reject(new NonRetryableError('no'))),
        ],
      });
    const first = await start();
    await context.send(jobs('a', 0, 3));
    await parked(context.app, 3);
    await first.app.close();
    await context.nats.jsm.streams.delete(await context.partitionStream());
    return { ...context, start };
  }

  it('keeps its old letters ahead of the new', async () => {
    const { app, send, start } = await parkAndRemoveStream();
    await start({ startAt: 4 });
    await send(jobs('a', 3, 8));
    expect((await parked(app, 8)).map((letter) => decode(letter).n)).toEqual(range(8));
  });

  it.each([{ partitions: 4 }, { versioned: true }])('is not stranded by a start with %j', async (change) => {
    const { start } = await parkAndRemoveStream();
    await expect(start({ startAt: 4, ordered: { ...onePartition, ...change } })).rejects.toThrow(
      /keys such as 'a' are parked or waiting/,
    );
    await start({ startAt: 4 });
  });
});

describe('discarding all letters', () => {
  it('spares those that come meanwhile', async () => {
    const { nats, app, send } = await startOrdering();
    await startApp(nats, { controllers: [ordered({}, () => Promise.reject(new NonRetryableError('no')))] });
    await send([...jobs('a', 0, 200), ...jobs('b', 0, 1)]);
    await parked(app, 201);

    const discarding = app.admin.discard({ consumer: 'run', key: 'a', all: true });
    await until(
      async () =>
        decode((await app.admin.listDeadLetters({ key: 'a', limit: 1 }))[0] ?? { data: Buffer.from('{"n":200}') }).n >
        0,
    );
    await send(jobs('a', 200, 220));

    expect(await discarding).toEqual({ discarded: 200, missing: [] });
    await parked(app, 21);
  });
});

describe('keys of one partition', () => {
  it('run side by side', async () => {
    const { nats, send } = await startOrdering();
    const together = gate();
    const running: unknown[] = [];
    await startApp(nats, {
      controllers: [ordered({ ordered: onePartition }, (_, ctx) => (running.push(ctx.key), together.opened))],
    });

    await send([...jobs('a', 0, 3), ...jobs('b', 0, 3), ...jobs('c', 0, 3)]);
    await until(() => running.length >= 3);

    expect(running).toEqual(['a', 'b', 'c']);
    together.open();
  });
});
