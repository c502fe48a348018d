import { JetStreamHealthIndicator } from 'nest-jetstream';
import { ordered, startOrdering } from '../ordering/support';
import { handler, startApp } from '../support/app';
import { until } from '../support/wait';

async function withCorruptLayout(json: string) {
  const ordering = await startOrdering();
  const { nats } = ordering;
  const done: number[] = [];
  const controller = (partitions: number) => ordered({ ordered: { key: 'key', partitions } }, ({ n }) => done.push(n));
  const worker = await startApp(nats, { controllers: [controller(2)] });
  const [name] = await nats.jsm.streams.names('_NJS1.partitions.>').next();
  const { metadata } = (await nats.jsm.streams.info(name!)).config;
  await nats.jsm.streams.update(name!, { metadata: { ...metadata, 'njs.layout': json } });
  return { ...ordering, worker, controller, done, report: `metadata njs.layout of the stream ${name} is corrupt` };
}

describe('a partition stream with a corrupt layout', () => {
  it.each(['hello', 'null', '{}'])('is named, and restored by a restart, if that is %j', async (json) => {
    const { nats, worker, controller, done, report, send, status } = await withCorruptLayout(json);
    expect((await status()).problems).toEqual([expect.stringContaining(report)]);
    expect(JSON.stringify(await worker.app.get(JetStreamHealthIndicator).check())).toContain(report);
    await worker.app.close();

    await startApp(nats, { controllers: [controller(2)] });
    await send([{ key: 'a', n: 1 }]);

    await until(() => done.length === 1);
    expect((await status()).problems).toEqual([]);
  });

  it('does not keep other handlers from starting, and still refuses another number of partitions', async () => {
    const { nats, worker, controller } = await withCorruptLayout('hello');
    await worker.app.close();

    await startApp(nats, { controllers: [handler('jobs.other', { durable: 'other' }, () => {})] });
    await expect(startApp(nats, { controllers: [controller(3)] })).rejects.toThrow('cannot change in place');
  });
});
