import { allSettled, handler, publishAll, startApp } from '../support/app';
import { startCluster } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { gate, range, until } from '../support/wait';
import { streams } from './support';

describe("a replicated consumer's acks", () => {
  it('are sent again when those in the middle of a batch are lost, as between two leaders', async () => {
    const nats = await startCluster();
    const proxy = await startProxy(nats.server);
    proxy.drops = ({ body }) => body === '+ACK' && [4, 5, 6].includes(proxy.acks('+ACK').length);
    const together = gate();
    let runs = 0;
    await startApp(proxy, {
      streams,
      controllers: [handler('jobs.run', { durable: 'run', ackWait: '10s' }, () => (runs++, together.opened))],
    });

    await publishAll(nats, 'jobs.run', range(10));
    await until(() => runs === 10);
    together.open();
    await allSettled(nats);

    expect(runs).toBe(10);
    expect((await nats.jsm.consumers.info('JOBS', 'run')).delivered.consumer_seq).toBe(10);
  }, 120_000);
});

describe('a running job that was published longer ago than its ack wait', () => {
  it("is not delivered again when its consumer's leader changes", async () => {
    const nats = await startCluster();
    const proxy = await startProxy(nats.server);
    const { publisher } = await startApp(nats, { streams });
    await publisher.publish('jobs.run', 1);
    const publishedAt = performance.now();
    await until(() => performance.now() - publishedAt > 12_000);
    const end = gate();
    let startedAt = 0;
    const run = () => ((startedAt = performance.now()), end.opened);
    await startApp(proxy, { streams, controllers: [handler('jobs.run', { durable: 'run', ackWait: '12s' }, run)] });
    const extensions = () => proxy.acks('+WPI').map(({ at }) => at - startedAt);

    await until(() => startedAt && performance.now() - startedAt > 1000);
    await nats.nc.request('$JS.API.CONSUMER.LEADER.STEPDOWN.JOBS.run');
    // The first regular extension comes after the new leader has looked for overdue messages.
    await until(() => extensions().some((after) => after > 3500));
    end.open();
    await allSettled(nats);

    expect((await nats.jsm.consumers.info('JOBS', 'run')).delivered.consumer_seq).toBe(1);
  }, 120_000);
});
