import { type App, deadLetters, handler, startApp } from '../support/app';
import { describeWith } from '../support/server-features';
import { range, until } from '../support/wait';
import { limited, oldestServer, startLeafOfHub } from './leaf-support';

const timed = { streams: [{ name: 'JOBS', subjects: ['jobs.>'], allow_msg_ttl: true, allow_msg_schedules: true }] };
const worker = () => [handler('jobs.run', { durable: 'run' }, () => {})];
const ordered = () => [handler('jobs.{id}', { durable: 'in-order', ordered: { key: 'id', partitions: 1 } }, () => {})];
const refused = (text: string) => ({ code: 'refused', message: expect.stringContaining(text) });
const logged = ({ logs }: App, text: string) => logs.filter((line) => line.includes(text));
const LOOKUPS = ['$JS.API.STREAM.NAMES', '$JS.API.STREAM.INFO.*', '$JS.API.INFO'];

describeWith('sourcingOfRecreatedStreams')('a new leaf node in front of an old hub', () => {
  const start = (denied?: string[]) => startLeafOfHub({ hub: oldestServer(), denied });

  it('starts, names the options that the hub dropped, and refuses the publishes that need them', async () => {
    const { hub, leaf } = await start();

    const app = await startApp(leaf, timed);

    expect(logged(app, 'the server dropped')).toEqual([
      expect.stringContaining('`allow_msg_ttl`, which needs nats-server 2.11'),
      expect.stringContaining('`allow_msg_schedules`, which needs nats-server 2.12'),
    ]);
    const publish = (options: object) => app.publisher.publish('jobs.run', 1, options);
    const [expiring, delayed, plain] = await Promise.allSettled([{ ttl: '1s' }, { delay: '1s' }, {}].map(publish));
    expect(expiring).toMatchObject({
      reason: refused('`ttl` needs nats-server 2.11 or later, but its stream is on 2.10'),
    });
    expect(delayed).toMatchObject({ reason: refused('`delay` needs nats-server 2.12') });
    expect(plain).toMatchObject({ status: 'fulfilled' });
    expect((await hub.jsm.streams.info('JOBS')).state.messages).toBe(1);
  });

  it('refuses `ttl` on a stream that the user may not look up', async () => {
    const { hub, leaf } = await start(['$JS.API.STREAM.INFO.OTHER', '$JS.API.INFO']);
    await hub.jsm.streams.add({ name: 'OTHER', subjects: ['other'] });
    const { publisher, errors } = await startApp(leaf, limited);

    await expect(publisher.publish('other', 1, { ttl: '1s' })).rejects.toMatchObject(refused('`ttl` needs'));
    expect(errors).toEqual([]);
  });

  it('refuses a pause and a reset by name', async () => {
    const { admin } = await startApp((await start()).leaf, { controllers: worker() });

    await expect(admin.pause('run')).rejects.toThrow(
      'pause needs nats-server 2.11 or later, but the stream JOBS is on 2.10',
    );
    await expect(admin.reset('run')).rejects.toThrow('reset needs nats-server 2.14 or later');
  });

  it('stores a dead letter without an id, which an old cluster would remember after a refused write', async () => {
    const { hub, leaf } = await start();
    const fail = () => Promise.reject(new Error('broken'));
    const controllers = [handler('jobs.run', { durable: 'run', retry: { attempts: 2, backoff: [1] } }, fail)];
    const app = await startApp(leaf, { controllers });

    await app.publisher.publish('jobs.run', 1);

    await deadLetters(app, 1);
    expect((await hub.jsm.streams.getMessage('njs1-dead-shop', { seq: 1 }))!.header.has('Nats-Msg-Id')).toBe(false);
  });

  it("warns of the hub's risks to an ordered copy, and assumes its oldest patch", async () => {
    const { hub, leaf } = await start();
    const oldestPatchRisk = 'stops at a message with a `Nats-Expected-*` header';

    const direct = await startApp(hub, { controllers: ordered() });
    const remote = await startApp(leaf, { controllers: ordered() });

    expect(logged(direct, `nats-server ${hub.nc.info!.version} `)).toEqual([
      expect.not.stringContaining(oldestPatchRisk),
    ]);
    expect(logged(remote, `nats-server 2.10 ${oldestPatchRisk}`)).toHaveLength(1);
  });

  it('refuses to source a work queue, which the hub would lose messages of', async () => {
    const { hub, leaf } = await start();
    await hub.jsm.streams.add({ name: 'JOBS', subjects: ['jobs.>'], retention: 'workqueue' });

    const starting = startApp(leaf, { streams: [{ name: 'COPY', sources: [{ name: 'JOBS' }] }] });

    await expect(starting).rejects.toThrow('needs nats-server 2.14');
    expect(await hub.jsm.streams.names().next()).toEqual(['JOBS']);
  });
});

describeWith('sourcingOfRecreatedStreams')('an old leaf node in front of a new hub', () => {
  const start = (denied?: string[]) => startLeafOfHub({ leaf: oldestServer(), denied });

  it.each([[['nothing']], [['$JS.API.INFO']]])('does all that the hub can do, without %j', async (denied) => {
    const { hub, leaf } = await start(denied);
    const seen: unknown[] = [];
    const controllers = [handler('jobs.run', { durable: 'run' }, (payload) => void seen.push(payload))];
    const app = await startApp(leaf, { ...timed, ...limited, controllers });

    await app.publisher.publish('jobs.run', 'expiring', { ttl: '1h' });
    await app.publisher.publish('jobs.run', 'delayed', { delay: 50 });
    await until(() => seen.length === 2);
    await app.admin.reset('run', { sequence: 1 });
    await until(() => seen.length === 4);
    await app.admin.pause('run');

    expect(await hub.jsm.consumers.info('JOBS', 'run')).toMatchObject({ paused: true });
    expect([...app.errors, ...logged(app, 'dropped')]).toEqual([]);
  });

  it("starts an ordered handler on a new work queue in the hub's domain, and publishes with `ttl`", async () => {
    const { leaf } = await startLeafOfHub({ leaf: oldestServer(), domain: 'hub' });
    const streams = [{ name: 'JOBS', subjects: ['jobs.>'], retention: 'workqueue' as const, allow_msg_ttl: true }];

    const { publisher } = await startApp(leaf, { jetstream: { domain: 'hub' }, streams, controllers: ordered() });

    await expect(publisher.publish('jobs.a', 1, { ttl: '1h' })).resolves.toMatchObject({ sequence: 1 });
  });

  it('publishes with `ttl` for a user who may look nothing up', async () => {
    const { hub, leaf } = await start(LOOKUPS);
    await hub.jsm.streams.add(timed.streams[0]!);
    const { publisher, errors } = await startApp(leaf, { ...limited, streams: [] });

    await expect(publisher.publish('jobs.run', 1, { ttl: '1h' })).resolves.toMatchObject({ sequence: 1 });
    expect(errors).toEqual([]);
  });

  it('keeps publishes in order while it looks up the stream, and looks it up once', async () => {
    const { leaf } = await start();
    const { publisher } = await startApp(leaf, timed);
    await publisher.publish('jobs.run', 'ready');
    const lookups = leaf.nc.subscribe('$JS.API.STREAM.INFO.JOBS', { callback: () => {} });
    await leaf.nc.flush();

    const publish = (index: number) => publisher.publish('jobs.run', index, index % 3 === 1 ? { ttl: '1h' } : {});
    const results = await Promise.all(range(1500).map(publish));
    await leaf.nc.flush();

    expect(results.map(({ sequence }) => sequence)).toEqual(range(1500).map((index) => index + 2));
    // One tests the permission, and one reads the stream.
    expect(lookups.getReceived()).toBe(2);
  });
});
