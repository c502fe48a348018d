import { range, until } from '../support/wait';
import {
  finished,
  rounds,
  startOrderedWorker,
  startOrdering,
  timeline,
  untilOwnedBy,
  untilShared,
  violations,
} from './support';

describe('a thousand keys on workers that come, go and die', () => {
  it('run in order, never two at once, with nothing skipped', async () => {
    const { nats, send, status, owners, settled } = await startOrdering();
    const config = { url: nats.url, handler: { ackWait: '3s', retry: { backoff: [20] } } };
    const flaky = (key: number, n: number) => ({
      millis: 3,
      failures: (key * 7 + n * 13) % 23 === 0 ? 1 + (key % 2) : 0,
    });
    const workers = [await startOrderedWorker(config)];
    // Publishing goes on through every change, so that each finds work in flight.
    let [published, publishing] = [0, true];
    const publisher = (async () => {
      while (publishing) {
        await send(rounds(1000, published, ++published, flaky));
        await until(() => !publishing || finished(workers) >= (published - 2) * 1000, 50_000);
      }
    })();

    await workers[0]!.until('end', 500);
    workers.push(
      ...(await Promise.all([-3_600_000, 3_600_000].map((clockSkew) => startOrderedWorker({ ...config, clockSkew })))),
    );
    await untilOwnedBy(owners, workers);
    await workers[1]!.until('end', 300);
    workers[1]!.signal('SIGKILL');
    await untilOwnedBy(owners, [workers[0]!, workers[2]!]);
    workers[0]!.signal('SIGTERM');
    await untilShared(owners, [16]);
    publishing = false;
    await publisher;
    await until(() => finished(workers) === published * 1000, 50_000).catch(async (cause) => {
      const [errors, wrong] = [
        workers.map((each) => each.seen('error')),
        violations(timeline(workers), [workers[1]!.pid]),
      ];
      const state = JSON.stringify({ status: await status(), errors, wrong });
      throw new Error(`${finished(workers)} of ${published * 1000} jobs finished: ${state}`, { cause });
    });
    await settled();

    expect(violations(timeline(workers), [workers[1]!.pid])).toEqual([]);
    expect(workers.flatMap((worker) => worker.seen('fail')).length).toBeGreaterThan(100);
  }, 120_000);
});

describe('partitions', () => {
  it('follow the load until hot keys are apart, and then stay', async () => {
    const { nats, send, owners, status } = await startOrdering();
    const config = { url: nats.url, handler: { ackWait: '2s' } };
    const workers = await Promise.all(range(3).map(() => startOrderedWorker(config)));
    const evenly = await untilShared(owners, [5, 5, 6]);
    // Three keys in three partitions that one worker has.
    const theirs = range(16)
      .filter((partition) => evenly[partition] === evenly[0])
      .slice(0, 3);
    const hot = theirs.map((partition) =>
      range(1000)
        .map((n) => `hot${n}`)
        .find((key) => partitionOf(key) === partition)!,
    );

    await send(range(4000).flatMap((n) => hot.map((key) => ({ key, n, millis: 20 }))));
    const hotOwners = async () => (await owners()).filter((_, partition) => theirs.includes(partition));
    await until(async () => new Set((await hotOwners()).filter(Boolean)).size === 3, 30_000);
    const apart = await hotOwners();
    const runs = finished(workers);
    await until(() => finished(workers) > runs + 700);

    expect(await hotOwners()).toEqual(apart);
    const { hotKeys } = (await status()).ordered!;
    expect(hotKeys.map(({ key }) => key).sort()).toEqual([...hot].sort());
    expect(Math.min(...hotKeys.map(({ busy }) => busy))).toBeGreaterThan(0.3);
    expect(violations(timeline(workers))).toEqual([]);
  });
});

describe('an owner that is frozen past its lease', () => {
  it('starts nothing more when it wakes, and its running job is told', async () => {
    const { nats, send, owners } = await startOrdering();
    const handler = { ackWait: '1s', ordered: { key: 'key', partitions: 1 } };
    const frozen = await startOrderedWorker({ url: nats.url, handler, stalls: true });
    await send(rounds(1, 0, 10));
    await frozen.until('start');
    const successor = await startOrderedWorker({ url: nats.url, handler });

    frozen.signal('SIGSTOP');
    await successor.until('end', 10);
    frozen.signal('SIGCONT');
    await frozen.until('error');
    frozen.signal('SIGUSR2');
    await frozen.until('end');
    await send(rounds(1, 10, 20));
    await successor.until('end', 20);

    expect(frozen.seen('start')).toHaveLength(1);
    expect(frozen.seen('end')).toMatchObject([{ n: 0, aborted: true }]);
    expect(successor.seen('start').map(({ n }) => n)).toEqual(range(20));
    expect(successor.seen('start')[0]!.token).toBeGreaterThan(frozen.seen('start')[0]!.token);
    expect(await owners()).toEqual([successor.pid]);
  });

  it('does not start the jobs that were next in line, even before any timer has told it', async () => {
    const { nats, send } = await startOrdering();
    const handler = { ackWait: '1s', concurrency: 1, ordered: { key: 'key', partitions: 1 } };
    const frozen = await startOrderedWorker({ url: nats.url, handler });
    await send(rounds(20, 0, 1, () => ({ millis: 100 })));
    await frozen.until('start');
    frozen.signal('SIGSTOP');
    const successor = await startOrderedWorker({ url: nats.url, handler });
    await until(() => finished([frozen, successor]) === 20);
    const started = frozen.seen('start').length;

    frozen.signal('SIGCONT');
    await frozen.until('error');
    frozen.signal('SIGTERM');
    await frozen.exited;

    expect(frozen.seen('start')).toHaveLength(started);
  });
});

describe('a retry that is waiting when its partition moves', () => {
  it('keeps its count and its delay', async () => {
    const { nats, send } = await startOrdering();
    const config = { url: nats.url, handler: { retry: { backoff: ['3s'] } } };
    const first = await startOrderedWorker(config);
    await send([
      { key: 'a', n: 0, failures: 1 },
      { key: 'a', n: 1 },
    ]);
    await first.until('fail');
    first.signal('SIGTERM');
    const second = await startOrderedWorker(config);
    await second.until('end', 2);

    expect(second.seen('start')).toMatchObject([
      { n: 0, attempt: 2 },
      { n: 1, attempt: 1 },
    ]);
    expect(second.seen('start')[0]!.at - first.seen('fail')[0]!.at).toBeGreaterThan(2900);
  });
});

describe('a message that kills its worker every time', () => {
  it('parks its own key, and the others finish', async () => {
    const { nats, app, send } = await startOrdering();
    const config = { url: nats.url, handler: { ackWait: '600ms', ordered: { key: 'key', partitions: 2 } } };
    const workers = [await startOrderedWorker(config)];
    await send(
      rounds(6, 0, 2, (key, n) => (key === 0 && n === 0 ? { millis: 20, killsWorker: true } : { millis: 100 })),
    );

    await until(async () => {
      if (workers.at(-1)!.process.hasExited) workers.push(await startOrderedWorker(config));
      return finished(workers) === 10 && (await app.admin.listDeadLetters()).length === 2;
    }, 50_000);

    expect(await app.admin.listDeadLetters()).toMatchObject([
      { key: 'k0', reason: 'crashed' },
      { key: 'k0', reason: 'parked' },
    ]);
  });
});

function partitionOf(key: string) {
  return ([...Buffer.from(key)].reduce((hash, byte) => Math.imul(hash ^ byte, 0x01000193), 0x811c9dc5) >>> 0) % 16;
}
