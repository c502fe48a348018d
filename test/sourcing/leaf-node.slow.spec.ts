import { startApp } from '../support/app';
import { describeWith } from '../support/server-features';
import { range, until } from '../support/wait';
import { contents, count, jobs, operate, problems, send, startHubAndLeaf } from './support';

describeWith('durableSourcing')('an origin behind a leaf link', () => {
  it('is copied whole, once and in order, though the link is cut while 1,000 are published', async () => {
    const { hub, leaf, link } = await startHubAndLeaf();
    const cases = (['workqueue', 'interest'] as const).flatMap((retention) =>
      [undefined, { name: 'to-hub' }].flatMap((consumer) =>
        ['source', 'mirror'].map((kind) => ({ retention, consumer, kind, name: `${retention}-${kind}-${!!consumer}` })),
      ),
    );
    for (const { name, retention } of cases) await leaf.jsm.streams.add({ name, subjects: [name], retention });
    const streams = cases.map(({ name, consumer, kind }) => {
      const source = { name, domain: 'edge', consumer };
      return kind === 'mirror' ? { name, mirror: source } : { name, sources: [source] };
    });
    const app = await startApp(hub, { streams });
    const publish = (numbers: number[]) => Promise.all(cases.map(({ name }) => send(leaf, name, numbers)));
    const all = range(1020);
    await publish(all.slice(0, 10));
    for (const { name } of cases) await contents(hub, name, 10);
    expect(app.errors).toEqual([]);

    // Nothing is published until the origins know of the cut, because nats-server can skip deliveries that a link has
    // dropped. See "Limits" in docs/sourcing.md.
    link.silence();
    const asked = performance.now();
    await operate(app).sources();
    expect(performance.now() - asked).toBeLessThan(3000);
    link.cut();
    for (const { name } of cases) {
      await until(async () => (await leaf.jsm.consumers.list(name).next()).every((info) => !info.push_bound));
    }
    await publish(all.slice(10, 1010));
    await link.restore();
    await publish(all.slice(1010));

    for (const { name } of cases) expect(await contents(hub, name, all.length)).toEqual(all);
    for (const { name } of cases) await until(async () => (await count(leaf, name)) === 0);
    const healthy = { domain: 'edge', consumer: expect.any(String), lag: 0, paused: false, problems: [] };
    expect(await operate(app).sources()).toMatchObject(
      cases.map(({ name, kind }) => ({ stream: name, kind, ...healthy })),
    );
  });

  it('with limits retention and no named consumer is copied whole, though the link drops 500 deliveries', async () => {
    const { hub, leaf, link } = await startHubAndLeaf();
    await leaf.jsm.streams.add(jobs('limits'));
    const origin = { name: 'JOBS', domain: 'edge' };
    const streams = [
      { name: 'MIRROR', mirror: origin },
      { name: 'COPY', sources: [origin] },
    ];
    await startApp(hub, { streams });
    const all = range(1020);
    await send(leaf, 'jobs.run', all.slice(0, 10));
    for (const { name } of streams) await contents(hub, name, 10);

    link.silence();
    await send(leaf, 'jobs.run', all.slice(10, 510));
    await until(async () => (await leaf.jsm.consumers.list('JOBS').next()).every((info) => info.num_pending === 0));
    link.cut();
    await send(leaf, 'jobs.run', all.slice(510, 1010));
    await link.restore();
    await send(leaf, 'jobs.run', all.slice(1010));

    for (const { name } of streams) expect(await contents(hub, name, all.length)).toEqual(all);
  });

  it('does not stop the start when it is out of reach, and is set up when it appears', async () => {
    const { hub, leaf, link } = await startHubAndLeaf({ linked: false });
    await leaf.jsm.streams.add(jobs('workqueue'));
    await send(leaf, 'jobs.run', [1, 2, 3]);

    const sources = [{ name: 'JOBS', domain: 'edge', consumer: { name: 'to-hub' } }];
    const app = await startApp(hub, { streams: [{ name: 'COPY', sources }] });

    const unreachable = expect.stringContaining('JOBS in the domain edge cannot be reached');
    expect(app.errors).toMatchObject([{ source: 'sourcing', consumer: 'to-hub', message: unreachable }]);
    expect(await problems(app)).toEqual([unreachable]);
    await expect(operate(app).pause({ stream: 'COPY' })).rejects.toThrow('cannot be reached');

    await link.restore();

    expect(await contents(hub, 'COPY', 3)).toEqual([1, 2, 3]);
    expect(await problems(app)).toEqual([]);
    await operate(app).pause({ stream: 'COPY' });
    expect(await leaf.jsm.consumers.info('JOBS', 'to-hub')).toMatchObject({ paused: true });
  });
});
