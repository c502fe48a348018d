import { startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { describeWith, serverHas } from '../support/server-features';
import { until } from '../support/wait';
import { contents, jobs, operate, problems, restart, send } from './support';

describeWith('durableSourcing')('an origin that is deleted and recreated', () => {
  it('is reported, even after a restart, until its messages are copied', async () => {
    const nats = await startNats();
    const copies = [
      { name: 'NAMED', sources: [{ name: 'JOBS', consumer: { name: 'named' } }] },
      { name: 'OWN', sources: [{ name: 'JOBS' }] },
      { name: 'MIRROR', mirror: { name: 'JOBS', consumer: { name: 'mirror' } } },
    ];
    const options = { streams: [jobs('interest'), ...copies] };
    const first = await startApp(nats, options);
    await send(nats, 'jobs.run', [1, 2, 3]);
    for (const { name } of copies) await contents(nats, name, 3);

    await nats.jsm.streams.delete('JOBS');
    expect(await problems(first)).toEqual(copies.map(() => expect.stringContaining('JOBS does not exist')));
    await first.app.close();
    await nats.jsm.streams.add(jobs('interest'));
    const app = await startApp(nats, { streams: copies.filter(({ name }) => name !== 'OWN') });

    const recreated = expect.stringContaining('JOBS was deleted and made again');
    expect(await problems(app)).toEqual(copies.map(() => recreated));
    expect(app.errors).toMatchObject([{ message: recreated }, { message: recreated }]);
    await expect(operate(app).resume({ stream: 'MIRROR' })).rejects.toThrow('nats stream rm MIRROR');
    if (!serverHas('sourcingOfRecreatedStreams')) return;

    await restart(nats);
    await operate(app).resume({ stream: 'NAMED' });
    await until(async () => (await problems(app)).length === 1);
    await send(nats, 'jobs.run', [4]);

    for (const name of ['NAMED', 'OWN']) expect(await contents(nats, name, 4)).toEqual([1, 2, 3, 4]);
  });
});
