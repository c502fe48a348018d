import { startApp } from '../support/app';
import { gate, range, until } from '../support/wait';
import { ordered, rounds, startOrderedWorker, startOrdering } from './support';

const MB = 1024 * 1024;
const filler = () => ({ filler: 'x'.repeat(200_000) });

function recorder() {
  const byKey: Record<string, number[]> = {};
  let count = 0;
  return {
    byKey,
    count: () => count,
    record(key: string, { n, filler }: { n: number; filler: string }) {
      (byKey[key] ??= []).push(filler.length === 200_000 ? n : -1);
      count++;
    },
  };
}

describe('an ordered handler with large messages', () => {
  it('holds no more than maxBufferedBytes over all of its partitions', async () => {
    const { nats, send, partitionStream } = await startOrdering();
    await send(rounds(40, 0, 2, filler));
    const release = gate();
    const runs = recorder();
    const controller = ordered({}, async (job, { key }) => {
      runs.record(key!, job);
      await release.opened;
    });
    await startApp(nats, { controllers: [controller], maxBufferedBytes: 4 * MB });

    await until(() => runs.count() >= 6);
    const consumers = await nats.jsm.consumers.list(await partitionStream()).next();
    expect(consumers.reduce((sum, each) => sum + each.num_ack_pending, 0) * 200_000).toBeLessThanOrEqual(5 * MB);
    release.open();

    await until(() => runs.count() === 80);
    expect(Object.values(runs.byKey)).toEqual(range(40).map(() => [0, 1]));
  });

  it('keeps the order when it inherits more unsettled bytes than its budget', async () => {
    const { nats, send, partitionStream } = await startOrdering();
    const options = { ackWait: '2s', ordered: { key: 'key', partitions: 1 } } as const;
    await send(rounds(12, 0, 3, filler));
    const first = await startOrderedWorker({ url: nats.url, handler: options, stalls: true });
    const unsettled = async () => (await nats.jsm.consumers.list(await partitionStream()).next())[0]!.num_ack_pending;
    await until(async () => (await unsettled()) >= 30);
    first.signal('SIGKILL');

    const runs = recorder();
    const controller = ordered(options, (job, { key }) => runs.record(key!, job));
    await startApp(nats, { controllers: [controller], maxBufferedBytes: MB });

    await until(() => runs.count() === 36, 40_000);
    expect(Object.values(runs.byKey)).toEqual(range(12).map(() => [0, 1, 2]));
  });
});
