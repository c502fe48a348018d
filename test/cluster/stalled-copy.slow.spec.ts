import { ordered } from '../ordering/support';
import { startApp } from '../support/app';
import { startCluster } from '../support/nats-server';
import { until } from '../support/wait';
import { elect, leaderOf, streams } from './support';

describe('a partition stream that has lost touch with its origin', () => {
  it('is reported, and gets a new leader, which copies again', async () => {
    const nats = await startCluster();
    const runs: number[] = [];
    const app = await startApp(nats, {
      streams,
      controllers: [ordered({ ordered: { key: 'key', partitions: 1 }, ackWait: '2s' }, (n) => runs.push(n))],
    });
    const copy = (await nats.jsm.streams.names('_NJS1.partitions.>').next())[0]!;
    // The server copies through a consumer that lives on the origin's leader alone.
    await elect(nats, 'JOBS', (server) => server === 'n2');
    const first = await leaderOf(nats, copy);
    await elect(nats, copy, (server) => server !== first);
    const leader = await elect(nats, copy, (server) => server !== 'n2');
    await app.publisher.publish('jobs.a.run', 1);
    await until(() => runs.length === 1, 60_000);

    await nats.servers[2]!.stop();
    await app.publisher.publish('jobs.a.run', 2);
    await until(() => runs.length === 2, 60_000);

    expect(runs).toEqual([1, 2]);
    expect(app.errors).toContainEqual(
      expect.objectContaining({ source: 'ordering', message: expect.stringContaining('is not copying') }),
    );
    expect(await leaderOf(nats, copy)).not.toBe(leader);
    expect((await app.admin.status()).consumers[0]!.problems).toEqual([]);
  }, 180_000);
});
