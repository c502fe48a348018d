import { startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { describeWith } from '../support/server-features';
import { until } from '../support/wait';
import { contents, copying, operate, problems, restart, send } from './support';

const consumer = { name: 'copier' };

describeWith('durableSourcing')('a sourcing consumer that goes missing', () => {
  it('is reported, and recreated by itself only where nothing is lost or doubled', async () => {
    const nats = await startNats();
    const retentions = ['workqueue', 'limits', 'interest'] as const;
    const streams = retentions.flatMap((name) => [
      { name, subjects: [name], retention: name },
      { name: `${name}-copy`, sources: [{ name, consumer }] },
    ]);
    const app = await startApp(nats, { streams });
    for (const name of retentions) await send(nats, name, [1, 2]);
    for (const name of retentions) await contents(nats, `${name}-copy`, 2);

    for (const name of retentions) await nats.jsm.consumers.delete(name, 'copier');
    for (const name of retentions) await send(nats, name, [3]);

    expect(await problems(app)).toContainEqual(expect.stringContaining('consumer copier on interest is missing'));
    await until(() =>
      retentions.every((name) => app.errors.some(({ message }) => message.includes(`copier on ${name}`))),
    );
    const consumers = async () =>
      (await Promise.all(retentions.map((name) => nats.jsm.consumers.list(name).next()))).flat();
    await startApp(nats, { streams });
    // The copies still listen for the old ones, and would drop a new one's first messages.
    expect(await consumers()).toEqual([]);

    await restart(nats);
    await startApp(nats, { streams });
    expect(await consumers()).toMatchObject([
      { stream_name: 'workqueue' },
      { stream_name: 'limits', config: { opt_start_seq: 3 } },
    ]);
    await operate(await startApp(nats, { streams: [] })).resume({ stream: 'interest-copy' });
    for (const name of retentions) await send(nats, name, [4]);

    expect(await contents(nats, 'workqueue-copy', 4)).toEqual([1, 2, 3, 4]);
    expect(await contents(nats, 'limits-copy', 4)).toEqual([1, 2, 3, 4]);
    expect(await contents(nats, 'interest-copy', 3)).toEqual([1, 2, 4]);
    expect(await problems(app)).toEqual([]);
  });

  it("is reported when it was the server's own", async () => {
    const nats = await startNats();
    const app = await startApp(nats, copying('interest'));
    const [source] = await operate(app).sources();

    await nats.jsm.consumers.delete('JOBS', source!.consumer!);

    expect(await problems(app)).toEqual([expect.stringContaining("The server's sourcing consumer on JOBS is missing")]);
  });
});

describeWith('durableSourcing')('a copy that is deleted', () => {
  it('is reported', async () => {
    const nats = await startNats();
    const app = await startApp(nats, copying('limits'));

    await nats.jsm.streams.delete('COPY');

    expect(await problems(app)).toEqual([expect.stringContaining('The stream COPY is gone')]);
  });
});
