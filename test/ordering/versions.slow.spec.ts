import { headers } from '@nats-io/transport-node';
import { startApp } from '../support/app';
import { range, until } from '../support/wait';
import { finished, ordered, parked, startOrderedWorker, startOrdering } from './support';

const versions = (key: string, ...numbers: number[]) => numbers.map((n) => ({ key, n, version: n }));

async function start(versioned: object | boolean, handler = {}) {
  const context = await startOrdering();
  const config = {
    url: context.nats.url,
    handler: { ordered: { key: 'key', partitions: 1, versioned }, ...handler },
  };
  const workers = [await startOrderedWorker(config)];
  const runs = () => workers.flatMap((worker) => worker.seen('start').map(({ n }) => n));
  return { ...context, config, workers, runs };
}

describe('publishers that race with versions 1, 3, 2, 2 and 5, and never 4', () => {
  it('get 1, 2 and 3 run once, the gap reported and the key parked, until a redrive accepts the gap', async () => {
    const { app, send, workers, runs } = await start({ gapTimeout: '300ms' });

    await send(versions('a', 1, 3, 2, 2, 5));
    const letters = await parked(app, 1);

    expect(runs()).toEqual([1, 2, 3]);
    expect(letters).toMatchObject([
      { key: 'a', reason: 'gap', error: { message: expect.stringMatching(/Version 4 of the key 'a'/) } },
    ]);
    expect(workers[0]!.seen('error')).toMatchObject([
      { source: 'ordering', message: expect.stringContaining('Version 4') },
    ]);
    await send(versions('a', 7, 2, 6));
    await parked(app, 3);
    await app.admin.redrive({ consumer: 'run' });
    await send(versions('a', 8));
    await until(() => runs().includes(8));
    expect(runs()).toEqual([1, 2, 3, 5, 6, 7, 8]);
  });

  it("with 'skip' continue at 5, and a late 4 does not run", async () => {
    const { app, send, workers, runs } = await start({ gapTimeout: '300ms', onGap: 'skip' });

    await send(versions('a', 1, 3, 2, 2, 5));
    await until(() => runs().includes(5));
    await send(versions('a', 4, 6));
    await until(() => runs().includes(6));

    expect(runs()).toEqual([1, 2, 3, 5, 6]);
    expect(workers[0]!.seen('error')).toMatchObject([{ message: expect.stringContaining('continues at version 5') }]);
    expect(await app.admin.listDeadLetters()).toEqual([]);
  });
});

describe("a key's position", () => {
  it('survives a hand-over and a crash', async () => {
    const { send, config, workers, runs, settled } = await start({ first: 10 }, { ackWait: '1s' });
    for (const [signal, next] of [
      ['SIGTERM', 11],
      ['SIGKILL', 12],
    ] as const) {
      await send(versions('a', next - 1));
      await until(() => runs().includes(next - 1));
      await settled();
      workers.at(-1)!.signal(signal);
      await workers.at(-1)!.exited;
      workers.push(await startOrderedWorker(config));
      await send(versions('a', 10, next - 1));
    }
    await send(versions('a', 12));
    await until(() => runs().includes(12));

    expect(runs()).toEqual([10, 11, 12]);
  });

  it('is not moved by discarding a version that is far ahead', async () => {
    const { app, send, runs } = await start({ gapTimeout: '300ms' });
    await send(versions('a', 1, 9999));
    await parked(app, 1);

    await app.admin.discard({ consumer: 'run', all: true });
    await send(versions('a', 2, 3));

    await until(() => runs().includes(3));
    expect([runs(), await app.admin.listDeadLetters()]).toEqual([[1, 2, 3], []]);
  });

  it('moves past a failed version that is discarded, and the redrive then waits for a missing one', async () => {
    const { app, send, runs, status } = await start(true, { retry: { attempts: 1 } });
    await send([{ key: 'a', n: 1, version: 1, failures: 1 }, ...versions('a', 2, 4)]);
    const [failed] = await parked(app, 3);

    await app.admin.discard({ ids: [failed!.id] });
    await app.admin.redrive({ consumer: 'run', key: 'a' });
    await until(() => runs().includes(2));
    expect((await status()).ordered).toMatchObject({ waitingKeys: 1, parkedKeys: [] });
    await send(versions('a', 3));

    await until(() => runs().includes(4));
    expect(runs()).toEqual([1, 2, 3, 4]);
  });
});

describe('a key that waits for a version', () => {
  it('does not fill the ack window, and runs everything in order once the version comes', async () => {
    const { send, workers } = await start(true, { maxAckPending: 40 });
    await send([...versions('a', ...range(150).map((n) => 151 - n)), ...versions('b', 1, 2)]);
    await until(() => finished(workers) === 2);

    await send(versions('a', 1));
    await until(() => finished(workers) === 153);

    expect(
      workers[0]!
        .seen('start')
        .filter(({ key }) => key === 'a')
        .map(({ n }) => n),
    ).toEqual(range(151).map((n) => n + 1));
  });

  it('is not parked for a version that is only stuck behind a backlog', async () => {
    const { send, workers } = await start({ gapTimeout: '100ms' }, { concurrency: 1, prefetch: 3 });
    const others = range(20).map((n) => ({ key: `k${n}`, n: 1, version: 1, millis: 40 }));

    await send([...versions('a', 2), ...others, ...versions('a', 1)]);

    await until(() => finished(workers) === 22);
    expect(workers[0]!.seen('error')).toEqual([]);
  });
});

describe('the version header', () => {
  it('is numbered upward by publishMany, read in any letter case, and a dead letter when it is unusable', async () => {
    const { nats, app } = await startOrdering();
    const [versioned, plain]: unknown[][] = [[], []];
    await startApp(nats, {
      controllers: [
        ordered({ ordered: { key: 'key', versioned: true } }, (_, ctx) => versioned!.push(ctx.version)),
        ordered({ durable: 'plain' }, (_, ctx) => plain!.push(ctx.headers.get('Njs-Version'))),
      ],
    });
    const foreign = (value: string) => {
      const sent = headers();
      sent.set('njs-version', value);
      return nats.js.publish('jobs.a.run', '', { headers: sent });
    };

    await app.publisher.publishMany(
      range(3).map(() => ({ subject: 'jobs.a.run' })),
      { version: 2 },
    );
    await until(() => plain!.length === 3);
    await app.publisher.publish('jobs.a.run');
    for (const value of ['one', '1.5', '0', '-1', '1']) await foreign(value);

    const letters = await parked(app, 5);
    await until(() => versioned!.length === 4);
    expect([versioned, plain!.slice(0, 3)]).toEqual([
      [1, 2, 3, 4],
      ['2', '3', '4'],
    ]);
    expect(letters).toMatchObject(
      range(5).map(() => ({ reason: 'invalid', error: { message: expect.stringContaining('Njs-Version') } })),
    );
    await expect(app.publisher.publish('jobs.a.run', 1, { version: 1.5 })).rejects.toThrow('`version` must be');
  });
});
