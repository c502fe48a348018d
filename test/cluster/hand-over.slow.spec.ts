import type { ConsumerInfo } from '@nats-io/jetstream';
import { ordered } from '../ordering/support';
import { publishAll, startApp } from '../support/app';
import { startCluster } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { until } from '../support/wait';
import { streams } from './support';

/** A key has two messages, and a lost owner holds the first. `answer` speaks for the consumer in the server's place. */
async function leftByLostOwner() {
  const nats = await startCluster();
  const runs: number[] = [];
  const controllers = [ordered({ ordered: { key: 'key', partitions: 1 }, ackWait: '5s' }, (n) => runs.push(n))];
  await (await startApp(nats, { streams, controllers })).app.close();
  const copy = (await nats.jsm.streams.names('_NJS1.partitions.>').next())[0]!;
  await publishAll(nats, 'jobs.a.run', [1, 2]);
  const owner = await nats.js.consumers.get(copy, 'run-p0');
  await until(() => owner.next(), 60_000);
  const info = await until(async () => {
    const read = await owner.info();
    return read.delivered.consumer_seq === 1 ? read : undefined;
  });
  const proxy = await startProxy(nats.server);
  const answer = (times: number, changes: Partial<ConsumerInfo>, when = () => true) => {
    proxy.drops = ({ subject, reply }) => {
      if (!subject.includes('CONSUMER.INFO') || !when() || times-- <= 0) return false;
      nats.nc.publish(reply!, JSON.stringify({ ...info, ...changes }));
      return true;
    };
  };
  return { runs, controllers, copy, proxy, answer };
}

describe('what a lost owner left', () => {
  it('runs first, although a server that has just started answers for the consumer with zeros', async () => {
    const { runs, controllers, proxy, answer } = await leftByLostOwner();
    const delivered = { consumer_seq: 0, stream_seq: 0, last_active: 0 };
    const isPulling = () => proxy.pulls().some(({ body }) => body.includes('batch'));
    answer(4, { num_ack_pending: 0, delivered, cluster: undefined }, isPulling);

    await startApp(proxy, { streams, controllers });
    await until(() => runs.length === 2);

    expect(runs).toEqual([1, 2]);
  }, 120_000);

  it('is counted, although a new leader has not loaded it at the first reading', async () => {
    const { copy, proxy, answer } = await leftByLostOwner();
    const broker = (await startApp(proxy, { streams })).app.get(Symbol.for('nest-jetstream.broker'));
    await broker.consumer(copy, 'run-p0');
    answer(1, { num_ack_pending: 0 });

    expect(await broker.consumer(copy, 'run-p0')).toMatchObject({ unsettled: 1, settledUpTo: 0 });
  }, 120_000);
});
