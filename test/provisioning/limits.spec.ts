import { credsAuthenticator } from '@nats-io/transport-node';
import { idle, refusal } from '../startup/refusal';
import { deadLetters, handler, startApp } from '../support/app';
import { cliFor } from '../support/cli';
import { makeCreds } from '../support/credentials';
import { startNats } from '../support/nats-server';
import { itWith } from '../support/server-features';
import { until } from '../support/wait';
import { billingRefusal } from './billing';
import { account, everyKind, MIB, ownStreamsOf, streamsOf, topologyOf } from './support';

const JOBS = { name: 'JOBS', subjects: ['jobs.>'] };

describe('with no option set, every kind of handler and a redrive work', () => {
  it.each([
    ['on an account that requires max_bytes', account('max_bytes_required: true')],
    ['on a small one', account(`max_bytes_required: true, max_file: ${4 * MIB}`)],
    ['on one that limits each stream', account(`max_bytes_required: true, disk_max_stream_bytes: ${MIB}`)],
    ['on one with only memory', account(`max_file: 0, max_mem: ${64 * MIB}`)],
    [
      'on one with only memory that requires max_bytes',
      account(`max_file: 0, max_mem: ${8 * MIB}, max_bytes_required: true`),
    ],
    ['on one that limits the ack window', account('max_ack_pending: 7')],
    ['on one with just enough streams and consumers', account('max_streams: 9, max_consumers: 3')],
    [
      'on a server with limits',
      'jetstream { limits { max_ack_pending: 50, duplicate_window: 10s, max_request_batch: 3 } }',
    ],
    ['on a server with just enough subscriptions', 'max_subscriptions: 11'],
    ['on a small server', `jetstream { max_file_store: ${40 * MIB} }\n${account('max_bytes_required: true')}`],
    ['on a server of 1 GB', `jetstream { max_file_store: 1GB }\n${account('max_bytes_required: true')}`],
  ])('%s, and a restart changes nothing', async (_, config) => {
    const nats = await startNats(config);
    const { controllers, exercise } = everyKind();
    const app = await startApp(nats, { controllers });

    await exercise(app, async () => expect(await cliFor(nats).run('dlq redrive --all -y')).toMatchObject({ code: 0 }));

    await app.app.close();
    const before = await topologyOf(nats);
    const again = await startApp(nats, { controllers });
    expect(await topologyOf(nats)).toEqual(before);
    expect([...app.errors, ...again.errors]).toEqual([]);
  });

  it('on a hosted account with limits for each replica count', async () => {
    const tier = { disk_storage: 100 * MIB, streams: 10, consumer: 10, max_bytes_required: true };
    const { config, creds } = makeCreds({ tiered_limits: { R1: tier } });
    const connection = { authenticator: credsAuthenticator(Buffer.from(creds)) };
    const nats = await startNats(config, connection);
    const { controllers, exercise } = everyKind();

    expect(await refusal(nats, { connection, controllers, internalStreams: { replicas: 3 } })).toContain(
      'has 3 replica(s), but the account allows only 1. Set `internalStreams.replicas`',
    );
    await exercise(await startApp(nats, { connection, controllers }));

    const reserved = (await streamsOf(nats)).reduce((sum, { max_bytes: bytes }) => sum + bytes, 0);
    expect(reserved).toBeLessThan(55 * MIB);
  });

  it('for a user who may not read the limits', async () => {
    const permissions = 'permissions: { publish: { deny: ["$JS.API.INFO"] } }';
    const nats = await startNats(
      account('max_bytes_required: true').replace('password: app', `password: app, ${permissions}`),
    );
    const { controllers, exercise } = everyKind();
    const options = { controllers, deadLetters: { maxAge: '1d' } };
    await (await startApp(nats, options)).app.close();

    const app = await startApp(nats, options);

    await exercise(app);
    expect(app.errors).toEqual([]);
  });

  it('on a server with no file storage, if the stream is in memory', async () => {
    const nats = await startNats('jetstream { max_file_store: 0 }');
    const { controllers, exercise } = everyKind();
    const app = await startApp(nats, { controllers, streams: [{ ...JOBS, storage: 'memory' }] });

    await exercise(app);

    expect(app.logs).toContainEqual(expect.stringContaining('njs1-dead-shop is in memory'));
  });
});

it('an account that requires max_bytes gives each stream its documented size, at which it refuses messages', async () => {
  const nats = await startNats(account('max_bytes_required: true'));

  const { logs } = await startApp(nats, { controllers: [handler('jobs.>', {}, idle)] });

  expect((await streamsOf(nats)).map(({ name, max_bytes, discard }) => [name, max_bytes / MIB, discard])).toEqual([
    ['JOBS', 768, 'new'],
    ['KV_njs1-attempts-shop', 60, 'new'],
    ['KV_njs1-control-shop', 60, 'new'],
    ['njs1-dead-shop', 60, 'new'],
    ['njs1-redrive-shop', 60, 'new'],
  ]);
  expect(logs).toContainEqual(
    expect.stringMatching(/^Stream JOBS is limited to at most \d+ bytes.* refuses new messages/),
  );
});

it('a declared copy and its origin get the size of declared streams', async () => {
  const nats = await startNats(account('max_bytes_required: true'));

  await startApp(nats, { streams: [JOBS, { name: 'COPY', sources: [{ name: 'JOBS' }] }] });

  expect((await streamsOf(nats)).slice(0, 2).map(({ max_bytes: bytes }) => bytes / MIB)).toEqual([768, 768]);
});

it('the default sizes leave room for the sizes that options ask for', async () => {
  const nats = await startNats(account(`max_bytes_required: true, max_file: ${20 * MIB}`));
  const controllers = [handler('jobs.{key}', { ordered: { key: 'key', maxBytes: 9 * MIB } }, idle)];

  await startApp(nats, { controllers, deadLetters: { maxBytes: 10 * MIB } });

  expect((await ownStreamsOf(nats)).map(({ max_bytes: bytes }) => bytes)).toEqual(
    expect.arrayContaining([9 * MIB, 10 * MIB]),
  );
});

it('the streams stay in files beside a stream in memory', async () => {
  const nats = await startNats();

  await startApp(nats, { controllers: [handler('jobs.>', {}, idle)], streams: [{ ...JOBS, storage: 'memory' }] });

  expect((await ownStreamsOf(nats)).map(({ storage }) => storage)).toEqual(['file', 'file', 'file']);
});

it("a broadcast keeps within its stream's limits for consumers", async () => {
  const nats = await startNats();
  const seen: unknown[] = [];
  const { publisher } = await startApp(nats, {
    streams: [{ ...JOBS, consumer_limits: { inactive_threshold: '10s', max_ack_pending: 5 } }],
    controllers: [handler('jobs.>', { broadcast: true }, (job) => seen.push(job))],
  });

  await publisher.publish('jobs.a', 1);

  await until(() => seen.length === 1);
});

itWith('durableSourcing')("a sourcing consumer's default ack window fits the server's limit", async () => {
  const nats = await startNats('jetstream { limits { max_ack_pending: 50 } }');
  const streams = [JOBS, { name: 'COPY', sources: [{ name: 'JOBS', consumer: { name: 'copier' } }] }];

  await startApp(nats, { streams });
  await startApp(nats, { streams });

  expect((await nats.jsm.consumers.info('JOBS', 'copier')).config.max_ack_pending).toBe(50);
});

describe('what cannot fit is refused by name, before anything is made', () => {
  const ordered = (more = {}) => [handler('jobs.{key}', { ordered: { key: 'key' }, ...more }, idle)];
  const plain = [handler('jobs.>', {}, idle)];

  it.each([
    [
      'streams',
      account('max_streams: 5'),
      { controllers: ordered() },
      /needs 8 more stream\(s\) \(JOBS, .*njs1-dead-shop.* 0 of the 5/,
    ],
    [
      'partitions',
      account('max_consumers: 10'),
      { controllers: ordered() },
      /16 more consumer\(s\) \(partitions of TestController.handle\).* lower `ordered.partitions`/,
    ],
    [
      'consumers of one stream',
      '',
      { controllers: everyKind().controllers, streams: [{ ...JOBS, max_consumers: 1 }] },
      /Stream JOBS needs 2 more consumer/,
    ],
    [
      'subscriptions',
      'max_subscriptions: 12',
      { controllers: ordered() },
      /need 18 more subscriptions.*`max_subscriptions` leaves 10.*`ordered.partitions`/,
    ],
    [
      'an ack window',
      account('max_ack_pending: 10'),
      { controllers: ordered({ maxAckPending: 320 }) },
      /TestController.handle: `maxAckPending` needs 20 .* allows 10/,
    ],
    [
      "a broadcast's ack window",
      account('max_ack_pending: 5'),
      { controllers: [handler('jobs.all', { broadcast: true, maxAckPending: 10 }, idle), ...everyKind().controllers] },
      /`maxAckPending` needs 10 .* allows 5/,
    ],
    [
      "an ack window above the declared stream's limit",
      '',
      {
        controllers: [handler('jobs.>', { maxAckPending: 10 }, idle)],
        streams: [{ ...JOBS, consumer_limits: { max_ack_pending: 5 } }],
      },
      /`maxAckPending` needs 10 .* allows 5/,
    ],
    [
      "a stream's limit of consumers",
      account('max_consumers: 5'),
      { streams: [JOBS, { name: 'MAIL', max_consumers: 10 }] },
      /Stream MAIL: `max_consumers` is 10, but the account allows 5/,
    ],
    [
      'a stream that asks for no size limit',
      account('max_bytes_required: true'),
      { streams: [{ ...JOBS, max_bytes: -1 }] },
      /Stream JOBS: `max_bytes` is -1, but the account requires a size/,
    ],
    [
      'a duplicate window',
      'jetstream { limits { duplicate_window: 90s } }',
      { streams: [JOBS, { name: 'MAIL', duplicate_window: '5m' }] },
      /Stream MAIL: `duplicate_window` is 5m, but the server allows 90s/,
    ],
    [
      'the size of one stream',
      account(`disk_max_stream_bytes: ${MIB}`),
      { controllers: plain, deadLetters: { maxBytes: 2 * MIB } },
      /`deadLetters.maxBytes` asks 2097152 bytes .* allows 1048576/,
    ],
    [
      'the sizes together',
      account(`max_file: ${10 * MIB}`),
      { controllers: plain, internalStreams: { maxBytes: 4 * MIB } },
      /must reserve 16777216 bytes.* has 10485760 left.*`internalStreams.maxBytes`/,
    ],
    [
      'a kind of storage',
      account('max_mem: 0'),
      { controllers: plain, internalStreams: { storage: 'memory' as const } },
      /needs memory storage, and the account has none. Change `internalStreams.storage`/,
    ],
  ])('%s', async (_, config, options, message) => {
    const nats = await startNats(config);

    expect(await refusal(nats, options)).toMatch(message);

    expect(await streamsOf(nats)).toEqual([]);
  });

  it("an ack window above the server's own limit, before the library's streams are made", async () => {
    const nats = await startNats('jetstream { limits { max_ack_pending: 10 } }');

    expect(await refusal(nats, { controllers: ordered({ maxAckPending: 320 }) })).toMatch(
      /`maxAckPending` needs 20 .* allows 10/,
    );

    expect(await ownStreamsOf(nats)).toEqual([]);
  });
});

it('the subscriptions of `@MessagePattern` methods are counted', async () => {
  const nats = await startNats('max_subscriptions: 8');

  expect(await billingRefusal(nats)).toContain('need 7 more subscriptions');
});

it.each([
  ['an account has no stream', account('max_streams: 4'), 'the 4 streams'],
  ['an account with only memory has no stream', account('max_streams: 4, max_file: 0, max_mem: 64MB'), 'the 4 streams'],
  ['an account has no storage', account('max_bytes_required: true, max_file: 1224KB'), 'more storage'],
  [
    'a server has no storage',
    `jetstream { max_file_store: 1224KB }\n${account('max_bytes_required: true')}`,
    'storage',
  ],
])('if %s left for redrives, the service starts with a warning', async (_, config, limit) => {
  const nats = await startNats(config);
  const { controllers, state } = everyKind();
  state.isBroken = true;

  const app = await startApp(nats, { controllers: controllers.slice(0, 1), streams: [{ ...JOBS, max_bytes: MIB }] });

  await app.publisher.publish('jobs.plain.a', 1);
  await deadLetters(app, 1);
  expect(app.logs.filter((line) => line.includes('redrive will fail'))).toEqual([expect.stringContaining(limit)]);
});

it("the redrive stream does not take the account's last stream from an ordered handler", async () => {
  const nats = await startNats(account('max_bytes_required: true, max_streams: 8'));
  const { controllers, state } = everyKind();

  const { publisher } = await startApp(nats, { controllers });

  await publisher.publish('jobs.ordered.a', 'job');
  await until(() => state.done.length === 1);
});

it('a default size that cannot hold the largest message comes with a warning', async () => {
  const nats = await startNats(account(`max_bytes_required: true, max_file: ${2 * MIB}`));

  const { logs } = await startApp(nats, { controllers: [handler('jobs.>', {}, idle)] });

  expect(logs).toContainEqual(expect.stringMatching(/^Stream njs1-dead-shop has only \d+ bytes/));
});

describe('a deploy that adds a stream', () => {
  it('can use the storage that another stream gives up', async () => {
    const nats = await startNats(account(`max_file: ${10 * MIB}`));
    await startApp(nats, { streams: [{ ...JOBS, max_bytes: 9 * MIB }] });

    await startApp(nats, { streams: [JOBS, { name: 'MAIL' }].map((stream) => ({ ...stream, max_bytes: 4 * MIB })) });

    expect((await streamsOf(nats)).map(({ max_bytes: bytes }) => bytes)).toEqual([4 * MIB, 4 * MIB]);
  });

  it("can raise a stream's limit for ack windows together with a handler's window", async () => {
    const nats = await startNats();
    await startApp(nats, { streams: [{ ...JOBS, consumer_limits: { max_ack_pending: 5 } }] });

    await startApp(nats, {
      streams: [{ ...JOBS, consumer_limits: { max_ack_pending: 50 } }, { name: 'MAIL' }],
      controllers: [handler('jobs.>', { durable: 'jobs', maxAckPending: 10 }, idle)],
    });

    expect((await nats.jsm.consumers.info('JOBS', 'jobs')).config.max_ack_pending).toBe(10);
  });
});

it('a service that is set up already starts with a warning if its subscriptions cannot all fit', async () => {
  const nats = await startNats('max_subscriptions: 8');
  const ordered = { key: 'key', partitions: 4 };
  const controllers = ['a', 'b'].map((durable) => handler(`jobs.${durable}.{key}`, { durable, ordered }, idle));
  for (const controller of controllers) await (await startApp(nats, { controllers: [controller] })).app.close();

  const { logs } = await startApp(nats, { controllers });

  expect(logs).toContainEqual(expect.stringContaining('`max_subscriptions` leaves'));
});

it('instances that start together fit into an account with no stream to spare', async () => {
  const nats = await startNats(
    account(`max_streams: 9, max_consumers: 3, max_bytes_required: true, max_file: ${16 * MIB}`),
  );
  const { controllers, exercise } = everyKind();

  const apps = await Promise.all([1, 2, 3, 4].map(() => startApp(nats, { controllers })));

  await exercise(apps[0]!);
});
