import { idle, refusal } from '../startup/refusal';
import { handler, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { describeWith } from '../support/server-features';
import { range, until } from '../support/wait';
import { contents, copying, count, jobs, operate, problems, send, startHubAndLeaf } from './support';

const consumer = { name: 'copier' };

describeWith('durableSourcing')('a source with a consumer', () => {
  it('gets a flow-control consumer, which has its filter and its start', async () => {
    const nats = await startNats();
    await nats.jsm.streams.add(jobs('limits'));
    for (const [index, kind] of [...'aaba'].entries()) await send(nats, `jobs.${kind}`, [index + 1]);

    await startApp(nats, copying('limits', { consumer, filter_subject: 'jobs.a', opt_start_seq: 2 }));

    const { config } = await nats.jsm.consumers.info('JOBS', 'copier');
    const subject = '_NJS1.source.1b76372238a571737b7c1f3ac6e29cf0';
    expect(config).toMatchObject({
      ack_policy: 'flow_control',
      flow_control: true,
      idle_heartbeat: 1e9,
      max_ack_pending: 1000,
      max_deliver: -1,
      deliver_subject: subject,
    });
    expect([config.ack_wait, config.backoff]).toEqual([undefined, undefined]);
    expect((await nats.jsm.streams.info('COPY')).config.sources).toEqual([
      { name: 'JOBS', consumer: { name: 'copier', deliver_subject: subject } },
    ]);
    expect(await contents(nats, 'COPY', 2)).toEqual([2, 4]);
  });

  it('never leaves an interest origin without it because another declared stream is refused', async () => {
    const nats = await startNats();
    await nats.jsm.streams.add({ name: 'TAKEN', subjects: ['other.>'] });
    const streams = [...copying('interest', { consumer }).streams, { name: 'OTHER', subjects: ['other.>'] }];

    expect(await refusal(nats, { streams })).toMatch(/Stream OTHER/);

    const created = await nats.jsm.streams.names().next();
    expect(created.includes('JOBS')).toBe(created.includes('COPY'));
  });

  it('takes a changed filter and limit in place', async () => {
    const nats = await startNats();
    await (await startApp(nats, copying('workqueue', { consumer, filter_subject: 'jobs.a' }))).app.close();
    const { created } = await nats.jsm.consumers.info('JOBS', 'copier');

    await startApp(nats, copying('workqueue', { consumer: { ...consumer, max_ack_pending: 5 } }));

    await send(nats, 'jobs.b', range(50));
    expect(await contents(nats, 'COPY', 50)).toEqual(range(50));
    expect(await nats.jsm.consumers.info('JOBS', 'copier')).toMatchObject({ created, config: { max_ack_pending: 5 } });
  });

  it('returns to the default limit when the declared one is removed', async () => {
    const nats = await startNats();
    await (await startApp(nats, copying('workqueue', { consumer: { ...consumer, max_ack_pending: 5 } }))).app.close();

    await startApp(nats, copying('workqueue', { consumer }));

    expect((await nats.jsm.consumers.info('JOBS', 'copier')).config.max_ack_pending).toBe(1000);
  });

  it('names the consumer that it leaves behind when it is given another', async () => {
    const nats = await startNats();
    await startApp(nats, copying('interest', { consumer }));

    const { logs } = await startApp(nats, copying('interest'));

    expect(logs.join()).toContain('nats consumer rm JOBS copier');
    expect((await nats.jsm.streams.info('COPY')).config.sources).toEqual([{ name: 'JOBS' }]);
  });

  it('has another deliver subject than a site that declares the same', async () => {
    const { hub, leaf } = await startHubAndLeaf();
    for (const site of [hub, leaf]) await startApp(site, copying('interest', { consumer }));

    const [one, other] = await Promise.all([hub, leaf].map(({ jsm }) => jsm.consumers.info('JOBS', 'copier')));

    expect(one!.config.deliver_subject).not.toBe(other!.config.deliver_subject);
  });
});

describeWith('durableSourcing')('starting', () => {
  const time = '2020-01-01T00:00:00.000Z';
  const transforms = [
    { src: 'jobs.a.*', dest: 'a.{{wildcard(1)}}' },
    { src: 'jobs.b.*', dest: '' },
  ];
  const streams = [
    { name: 'NAMED', sources: [{ name: 'JOBS', consumer, subject_transforms: transforms }] },
    { name: 'MIRROR', mirror: { name: 'JOBS', filter_subject: 'jobs.a.*', opt_start_time: time } },
    { name: 'OWN', sources: [{ name: 'JOBS', filter_subject: 'jobs.b.*', opt_start_time: time }] },
    jobs('interest'),
  ];

  it('works for many instances at once, and loses nothing that is published right after', async () => {
    const nats = await startNats();

    const apps = await Promise.all(range(5).map(() => startApp(nats, { streams })));
    await Promise.all([send(nats, 'jobs.a.1', ['a']), send(nats, 'jobs.b.1', ['b'])]);

    expect(await contents(nats, 'NAMED', 2)).toEqual(['a', 'b']);
    expect([await contents(nats, 'MIRROR', 1), await contents(nats, 'OWN', 1)]).toEqual([['a'], ['b']]);
    expect(await nats.jsm.consumers.list('JOBS').next()).toHaveLength(3);
    expect(apps.flatMap(({ errors }) => errors)).toEqual([]);
    expect(await problems(apps[0]!)).toEqual([]);
  });

  it('finds nothing to change the second time', async () => {
    const nats = await startNats();
    const far = { name: 'FAR', mirror: { name: 'JOBS', domain: 'edge', consumer } };
    await (await startApp(nats, { streams: [...streams, far] })).app.close();
    const proxy = await startProxy(nats.server);

    await startApp(proxy, { streams: [...streams, far] });

    expect(proxy.sent.filter(({ subject }) => /\.(CREATE|UPDATE)\.|\.source\./.test(subject))).toEqual([]);
  });

  it('reports a missing origin once, and makes its consumer when it appears', async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    const { errors } = await startApp(proxy, { streams: [{ name: 'COPY', sources: [{ name: 'JOBS', consumer }] }] });
    await until(() => proxy.sent.filter(({ subject }) => subject === '$JS.API.STREAM.INFO.JOBS').length > 1);
    expect(errors).toMatchObject([{ source: 'sourcing', message: expect.stringContaining('JOBS does not exist') }]);

    await nats.jsm.streams.add(jobs('interest'));

    await until(async () => (await nats.jsm.consumers.list('JOBS').next()).length === 1);
  });
});

describeWith('durableSourcing')('start-up refuses', () => {
  it.each([
    ['its own', undefined],
    ['a named', consumer],
  ])("%s consumer that overlaps another on a work queue, and a handler's that overlaps it", async (_, consumer) => {
    const nats = await startNats();
    const options = copying('workqueue', { consumer, filter_subject: 'jobs.a.*' });
    await nats.jsm.streams.add(jobs('workqueue'));
    await nats.jsm.consumers.add('JOBS', { durable_name: 'rival', ack_policy: 'explicit', filter_subject: 'jobs.*.1' });

    expect(await refusal(nats, options)).toContain('its consumer rival (jobs.*.1) overlaps this source (jobs.a.*)');
    expect(await nats.jsm.streams.names().next()).toEqual(['JOBS']);

    await nats.jsm.consumers.delete('JOBS', 'rival');
    expect(await refusal(nats, { ...options, controllers: [handler('jobs.a.1', {}, idle)] })).toContain(
      "Set `stream: 'COPY'`",
    );
    await startApp(nats, { ...options, controllers: [handler('jobs.b.1', {}, idle)] });
  });

  it('a start position on a work queue', async () => {
    expect(await refusal(await startNats(), copying('workqueue', { consumer, opt_start_seq: 5 }))).toContain(
      'Remove the start position',
    );
  });

  it.each([
    [{ ack_policy: 'explicit' }, "has the ack policy 'explicit'"],
    [
      { ack_policy: 'flow_control', deliver_subject: 'elsewhere' },
      'delivers to elsewhere, and so may feed another copy',
    ],
  ] as const)('an existing consumer with %j', async (config, flaw) => {
    const nats = await startNats();
    await nats.jsm.streams.add(jobs('interest'));
    await nats.jsm.consumers.add('JOBS', { durable_name: 'copier', ...config });

    expect(await refusal(nats, copying('interest', { consumer }))).toContain(flaw);
  });

  it('a changed mirror, and leaves no consumer behind', async () => {
    const nats = await startNats();
    const mirror = (name: string) => ({
      streams: [jobs('interest'), { name: 'COPY', mirror: { name: 'JOBS', consumer: { name } } }],
    });
    await startApp(nats, mirror('one'));

    expect(await refusal(nats, mirror('other'))).toContain('the server refuses to change `mirror`');
    expect(await nats.jsm.consumers.list('JOBS').next()).toMatchObject([{ name: 'one' }]);
  });
});

describeWith('durableSourcing')('pausing', () => {
  it.each([
    ["the server's own durable", undefined],
    ['a named consumer', consumer],
  ])('holds the messages of %s through a restart, from a process without declarations', async (_, consumer) => {
    const nats = await startNats();
    const options = copying('workqueue', { consumer });
    await (await startApp(nats, options)).app.close();
    const operator = operate(await startApp(nats, { streams: [] }));

    await operator.pause({ stream: 'COPY', origin: 'JOBS' });
    await send(nats, 'jobs.run', [1, 2, 3]);
    await startApp(nats, options);

    await until(async () => (await operator.sources())[0]!.lag === 3);
    expect(await operator.sources()).toMatchObject([{ stream: 'COPY', origin: 'JOBS', paused: true }]);
    expect(await count(nats, 'COPY')).toBe(0);
    await operator.resume({ stream: 'COPY' });
    expect(await contents(nats, 'COPY', 3)).toEqual([1, 2, 3]);
    expect(await operator.sources()).toMatchObject([{ paused: false, problems: [] }]);
  });

  it('says why it cannot', async () => {
    const { pause } = operate(await startApp(await startNats(), copying('limits')));

    await expect(pause({ stream: 'COPY' })).rejects.toThrow('Give the source `consumer: { name }`');
    await expect(pause({ stream: 'COPY', origin: 'OTHER' })).rejects.toThrow('It copies JOBS');
    await expect(pause({ stream: 'NONE' })).rejects.toThrow('There is no stream NONE');
  });
});
