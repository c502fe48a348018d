import type { JetStreamStreamOptions } from 'nest-jetstream';
import { allSettled, handler, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { firstVersionWith, serverHas } from '../support/server-features';
import { idle, refusal } from './refusal';

const jobs = (options: Partial<JetStreamStreamOptions> = {}) => ({
  streams: [{ name: 'JOBS', subjects: ['jobs.>'], ...options }],
});

describe('a declared stream', () => {
  it('is created with durations as text or as nanoseconds', async () => {
    const nats = await startNats();

    await startApp(nats, jobs({ max_age: '7d', duplicate_window: 5e9, storage: 'memory' }));

    expect((await nats.jsm.streams.info('JOBS')).config).toMatchObject({
      subjects: ['jobs.>'],
      max_age: 7 * 86_400e9,
      duplicate_window: 5e9,
      storage: 'memory',
    });
  });

  it("returns to the server's duplicate window when 0 is declared", async () => {
    const nats = await startNats();
    await nats.jsm.streams.add({ name: 'JOBS', subjects: ['jobs.>'], duplicate_window: 5e9 });

    await startApp(nats, jobs({ duplicate_window: 0 }));

    expect((await nats.jsm.streams.info('JOBS')).config.duplicate_window).toBe(120e9);
  });

  it('is changed in place, and keeps its messages and what an operator set', async () => {
    const nats = await startNats();
    await nats.jsm.streams.add({
      name: 'JOBS',
      subjects: ['jobs.>'],
      max_bytes: 1e6,
      metadata: { team: 'a' },
    });
    await publishAll(nats, 'jobs.run', [1]);

    await startApp(nats, jobs({ max_age: '90s', max_msgs: 50, metadata: { tier: 'gold' } }));

    expect(await nats.jsm.streams.info('JOBS')).toMatchObject({
      config: { max_age: 90e9, max_msgs: 50, max_bytes: 1e6, metadata: { team: 'a', tier: 'gold' } },
      state: { messages: 1 },
    });
  });

  it('gains subjects but never loses one, and says what it kept', async () => {
    const nats = await startNats();
    await nats.jsm.streams.add({ name: 'JOBS', subjects: ['jobs.run', 'legacy.>'] });

    const { logs } = await startApp(nats, jobs());

    expect((await nats.jsm.streams.info('JOBS')).config.subjects).toEqual(['legacy.>', 'jobs.>']);
    expect(logs).toContainEqual(expect.stringMatching(/JOBS also holds legacy\.>.*nats stream edit/));
  });

  it('is not written to by a restart that changes nothing, and neither is its consumer', async () => {
    const nats = await startNats();
    const options = {
      ...jobs({ max_age: '1h', max_msgs: -1, compression: 'none', deny_purge: false }),
      controllers: [handler('jobs.run', { idempotency: true }, idle)],
    };
    await startApp(nats, options);
    const proxy = await startProxy(nats.server);

    await startApp(proxy, options);

    expect(proxy.sent.filter(({ subject }) => /^\$JS\.API\.\w+\.(CREATE|UPDATE)/.test(subject))).toEqual([]);
  });

  it.each([
    [{ storage: 'memory' }, "`storage` from 'file' to 'memory'"],
    [{ retention: 'workqueue' }, "`retention` from 'limits' to 'workqueue'"],
  ] as const)('is left as it is when the server forbids the change to %j', async (change, named) => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.run', [1]);
    const { config, created } = await nats.jsm.streams.info('JOBS');

    const message = await refusal(nats, jobs(change));

    expect(message).toContain(`Stream JOBS: the server refuses to change ${named}`);
    expect(message).toContain('Declare the current value');
    expect(await nats.jsm.streams.info('JOBS')).toMatchObject({ config, created, state: { messages: 1 } });
  });

  it('is named when its subjects lie in another stream', async () => {
    const nats = await startNats();
    await nats.jsm.streams.add({ name: 'OTHER', subjects: ['jobs.run'] });

    expect(await refusal(nats)).toMatch(/^Stream JOBS: .*overlap/);
  });

  it.each([
    ['allow_msg_ttl', 'messageTtl'],
    ['allow_msg_schedules', 'schedules'],
    ['allow_batched', 'batchedPublishing'],
  ] as const)('gets %s on a server that has it, and is refused by name on an older one', async (option, feature) => {
    const nats = await startNats();
    const options = jobs({ [option]: true });

    if (serverHas(feature)) {
      await startApp(nats, options);
      expect((await nats.jsm.streams.info('JOBS')).config[option]).toBe(true);
    } else {
      expect(await refusal(nats, options)).toContain(
        `Stream JOBS: \`${option}\` needs nats-server ${firstVersionWith(feature)} or later, but this one is ${nats.nc.info!.version}`,
      );
      expect(await nats.jsm.streams.names().next()).toEqual([]);
    }
  });
});

describe("a handler's stream", () => {
  it('is found by subject and never changed when it is not declared', async () => {
    const nats = await startNats();
    const { config } = await nats.jsm.streams.add({ name: 'THEIRS', subjects: ['jobs.*'], max_msgs: 9 });
    const seen: unknown[] = [];
    await startApp(nats, { streams: [], controllers: [handler('jobs.>', {}, (n) => seen.push(n))] });

    await nats.js.publish('jobs.run', '1');
    await allSettled(nats, 'THEIRS');

    expect(seen).toEqual([1]);
    expect((await nats.jsm.streams.info('THEIRS')).config).toEqual(config);
  });

  it('is asked for, for every handler that has none', async () => {
    const controllers = [handler('mail.{id}', {}, idle), handler('sms.>', {}, idle)];

    const message = await refusal(await startNats(), { controllers });

    expect(message).toMatch(/TestController\.handle: no stream holds the subject mail\.\*.*`streams`/);
    expect(message).toContain("subjects: ['sms.>']");
  });

  it('has to be chosen with `stream` when several hold the subject', async () => {
    const nats = await startNats();
    const streams = ['EU', 'US'].map((name) => ({ name, subjects: [`jobs.${name}`] }));

    expect(await refusal(nats, { streams, controllers: [handler('jobs.*', {}, idle)] })).toMatch(
      /several streams \(EU, US\)\. Choose one with `stream`/,
    );

    await startApp(nats, { streams, controllers: [handler('jobs.*', { stream: 'US' }, idle)] });
    expect(await nats.jsm.consumers.list('US').next()).toHaveLength(1);
    expect(await nats.jsm.consumers.list('EU').next()).toHaveLength(0);
  });

  it.each([
    ['does not exist', 'jobs.run', 'JBOS', /`stream` is JBOS, which does not exist\. Declare it/],
    ['never holds the subject', 'mail.send', 'JOBS', /JOBS holds jobs\.>, and so never mail\.send\. Correct/],
  ])('is refused when it %s', async (_, subject, stream, expected) => {
    const controllers = [handler(subject, { stream }, idle)];

    expect(await refusal(await startNats(), { controllers })).toMatch(expected);
  });
});
