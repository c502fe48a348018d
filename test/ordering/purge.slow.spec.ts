import { createInbox } from '@nats-io/transport-node';
import { purgeSettled } from '../../lib/features/ordering/copy/purge';
import { startApp } from '../support/app';
import { range, until } from '../support/wait';
import { ordered, startOrdering } from './support';

describe('purging a partition stream', () => {
  it('loses none of the messages that the server failed to deliver to a worker that went away', async () => {
    const { nats, app, send, partitionStream, settled } = await startOrdering();
    const runs = new Set<number>();
    const options = { ordered: { key: 'key', partitions: 1 }, ackWait: '2s' } as const;
    const controllers = [ordered(options, ({ n }) => runs.add(n))];
    const first = await startApp(nats, { controllers });
    const copy = await partitionStream();
    const jobs = (from: number, count: number) => range(count).map((n) => ({ key: `k${n}`, n: from + n }));
    await send(jobs(0, 1000));
    await until(() => runs.size === 1000);
    await first.app.close();
    await send(jobs(1000, 1000));
    await until(async () => (await nats.jsm.streams.info(copy)).state.last_seq === 2000);
    const consumer = () => nats.jsm.consumers.info(copy, 'run-p0');

    // The server hands out a batch faster than it sends it, and finds the subscription gone after the first message.
    await until(async () => {
      const reply = createInbox();
      await new Promise((callback) => {
        nats.nc.subscribe(reply, { max: 1, callback });
        nats.nc.publish(`$JS.API.CONSUMER.MSG.NEXT.${copy}.run-p0`, '{"batch":1000}', { reply });
      });
      return (await consumer()).num_ack_pending > 50;
    });
    const broker = app.app.get(Symbol.for('nest-jetstream.broker'));
    await purgeSettled(broker, { ...(await broker.stream(copy)), messages: 2000 }, 1);
    expect((await nats.jsm.streams.info(copy)).state.first_seq).toBe(1001);
    await startApp(nats, { controllers });
    await settled();

    expect(runs.size).toBe(2000);
  });
});
