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
