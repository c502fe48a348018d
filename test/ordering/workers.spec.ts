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

describe('the checker of these tests', () => {
  const run = (n: number, pid = 1, token = 1) => ['start', 'end'].map((event) => ({ event, key: 'a', n, pid, token }));

  it.each([
    ['a skipped job', [...run(0), ...run(2)]],
    ['a repeat', [...run(0), ...run(0, 2, 2)]],
    ['an overlap', [run(0)[0]!, ...run(0, 2, 2)]],
    ['a token that stands still', [...run(0), ...run(1, 2, 1)]],
  ])('finds %s', (_, events) => expect(violations(events)).toHaveLength(1));
});

describe('partitions', () => {
  it('move as little as possible, and a graceful leave waits for no lease and repeats nothing', async () => {
    const { nats, send, owners } = await startOrdering();
    const config = { url: nats.url, handler: { ackWait: '1h' } };
    const workers = [await startOrderedWorker(config), await startOrderedWorker(config)];
    const withTwo = await untilShared(owners, [8, 8]);
    workers.push(await startOrderedWorker(config));
    const withThree = await untilShared(owners, [5, 5, 6]);
    expect(withThree.filter((pid, partition) => pid !== withTwo[partition])).toEqual(
      range(5).map(() => workers[2]!.pid),
    );

    await send(rounds(100, 0, 10, () => ({ millis: 100 })));
    await workers[0]!.until('start', 20);
    workers[0]!.signal('SIGTERM');
    await until(() => finished(workers) === 1000);

    expect(violations(timeline(workers))).toEqual([]);
    await untilOwnedBy(owners, workers.slice(1));
  });

  it('that lag keep their backlog when they move to a worker that has caught up', async () => {
    const { nats, send, owners } = await startOrdering();
    const handler = { ackWait: '3s', prefetch: 64 };
    const lagging = await startOrderedWorker({ url: nats.url, handler, stalls: true });
    const current = await startOrderedWorker({ url: nats.url, handler });
    const before = await untilShared(owners, [8, 8]);
    await send(rounds(64, 0, 20));
    await until(async () =>
      (await nats.jsm.consumers.list((await nats.jsm.streams.names('_NJS1.partitions.>').next())[0]!).next()).every(
        ({ name, delivered, num_pending, num_ack_pending }) =>
          before[Number(name.split('-p')[1])] === lagging.pid ||
          (delivered.consumer_seq > 0 && num_pending + num_ack_pending === 0),
      ),
    );
    expect(finished([current])).toBeLessThan(1280);

    lagging.signal('SIGKILL');
    await until(() => finished([current]) === 1280);

    expect(violations(timeline([lagging, current]), [lagging.pid])).toEqual([]);
  });
});
