import { loadAll } from 'js-yaml';
import { cliFor } from '../support/cli';
import { scratchFile } from '../support/credentials';
import { startNats } from '../support/nats-server';
import { serverHas } from '../support/server-features';
import { until } from '../support/wait';
import type { BillingConfig } from '../workers/billing-module';
import { applicationFile, commandsFor, MODULE, NO_SERVER, startBilling } from './billing';
import { MIB, topologyOf } from './support';

const offline = (config?: BillingConfig) => commandsFor(NO_SERVER, config);
const names = (items: { name: string }[]) => items.map(({ name }) => name).sort();
const ORDERS = { name: 'ORDERS', subjects: ['orders.>'] };
const PARTITIONS = expect.stringMatching(/^njs1-partitions-billing-/);

it('lists every stream, bucket and consumer, with no server and no database, and the same each time', async () => {
  const first = await offline().run('manifest');

  const manifest = JSON.parse(first.stdout);
  expect(first).toMatchObject({ code: 0, stderr: 'Loading the configuration\n' });
  expect(names(manifest.streams)).toEqual([
    'ORDERS',
    'njs1-backlog-billing',
    'njs1-dead-billing',
    PARTITIONS,
    'njs1-redrive-billing',
  ]);
  expect(manifest.buckets.map(({ bucket }: any) => bucket).sort()).toEqual(
    ['attempts', 'control', 'idempotency', 'order'].map((name) => `njs1-${name}-billing`),
  );
  expect(manifest.consumers.map(({ stream, name }: any) => [stream, name])).toEqual([
    ['ORDERS', 'plain'],
    ['ORDERS', 'once'],
    [PARTITIONS, 'ordered-p0'],
    [PARTITIONS, 'ordered-p1'],
    ...['plain', 'once', 'ordered'].map((name) => ['njs1-redrive-billing', name]),
  ]);
  expect((await offline().run('manifest')).stdout).toBe(first.stdout);
});

const VARIED: [string, BillingConfig][] = [
  ['the defaults', {}],
  [
    'many options',
    {
      options: {
        eventPatterns: true,
        internalStreams: { maxBytes: 8 * MIB, storage: 'memory' },
        deadLetters: { maxAge: '30s', maxMessages: 10 },
        defaults: { ackWait: '5s', maxAckPending: 99 },
        streams: [
          { ...ORDERS, max_age: '1d' },
          { name: 'COPY', sources: [{ name: 'ORDERS' }] },
        ],
      },
      handlers: {
        'orders.direct.{id}': { ordered: { key: 'id', copy: false }, startAt: 5 },
        'orders.all.*': { broadcast: true },
        'orders.copied': { stream: 'COPY', idempotency: { ttl: '7d' } },
      },
    },
  ],
  ...(serverHas('durableSourcing')
    ? [['a work queue', { options: { streams: [{ ...ORDERS, retention: 'workqueue' }] } }] as [string, BillingConfig]]
    : []),
];

describe.each(VARIED)('with %s', (_, config) => {
  const manifestFor = async (nats: Awaited<ReturnType<typeof startNats>>) => {
    const manifest = await offline(config).json(`manifest --nats-version ${nats.nc.info!.version}`);
    return { ...manifest, streams: [...manifest.streams, ...manifest.buckets] };
  };

  it('`apply` makes exactly what the manifest says, and a start then changes nothing', async () => {
    const nats = await startNats();
    const { streams, consumers } = await manifestFor(nats);

    await commandsFor(nats, config).json('apply');

    const made = await topologyOf(nats);
    expect(names(made.map(({ config }) => config))).toEqual(names(streams));
    for (const { name, config: wanted } of streams) {
      const found = made.find(({ config }) => config.name === name)!;
      const own = consumers.filter(({ stream }: any) => stream === name);
      expect(found.config).toMatchObject(wanted);
      expect(found.consumers.map(({ config }) => config.durable_name).sort()).toEqual(names(own));
      for (const each of own)
        expect((await nats.jsm.consumers.info(name, each.name)).config).toMatchObject(each.config);
    }
    await (await startBilling(nats, config)).app.close();
    expect(await topologyOf(nats)).toEqual(made);
  });

  it("what another tool makes from the manifest passes `plan`, and runs with `provision: 'verify'`", async () => {
    const nats = await startNats();
    const { streams, consumers } = await manifestFor(nats);
    for (const { config } of streams) await nats.jsm.streams.add(config);
    for (const { stream, config } of consumers) await nats.jsm.consumers.add(stream, config);

    expect(await commandsFor(nats, config).run('plan')).toMatchObject({ code: 0 });
    const app = await startBilling(nats, { ...config, options: { ...config.options, provision: 'verify' } });

    await app.publisher.publish('orders.ordered.1', 'job');
    await until(() => app.state.done.length === 1);
    await until(async () => (await app.admin.status()).consumers.every(({ problems }) => problems.length === 0));
    expect(app.errors).toEqual([]);
  });
});

describe('as NACK resources', () => {
  const resourcesOf = async (config?: BillingConfig) =>
    loadAll((await offline(config).run('manifest --format nack')).stdout) as any[];

  it("has NACK's fields and Kubernetes' names, and sets what NACK would default differently", async () => {
    const streams = [
      { ...ORDERS, max_age: '36h', num_replicas: 3, description: 'yes: "no" #\n- x', metadata: { on: 'off' } },
    ];

    const resources = await resourcesOf({ options: { streams, jetstream: { domain: 'hub' } } });

    const spec = (name: string) => resources.find(({ spec }) => (spec.name ?? spec.durableName) === name).spec;
    expect(resources.map(({ kind }) => kind)).toEqual([...Array(9).fill('Stream'), ...Array(7).fill('Consumer')]);
    expect(new Set(resources.map(({ metadata }) => metadata.name)).size).toBe(16);
    for (const { metadata } of resources) expect(metadata.name).toMatch(/^[a-z0-9]+(-[a-z0-9]+)*$/);
    expect(spec('ORDERS')).toEqual({
      ...ORDERS,
      storage: 'file',
      maxAge: '129600s',
      replicas: 3,
      description: 'yes: "no" #\n- x',
      metadata: { on: 'off' },
      jsDomain: 'hub',
      preventDelete: true,
    });
    expect(spec('KV_njs1-attempts-billing')).toMatchObject({
      storage: 'file',
      replicas: 3,
      maxMsgsPerSubject: 1,
      allowRollup: true,
      discard: 'new',
    });
    expect(spec('plain')).toMatchObject({
      streamName: 'ORDERS',
      ackPolicy: 'explicit',
      ackWait: '30s',
      deliverPolicy: 'all',
      filterSubject: 'orders.plain.*',
    });
    expect(resources.find(({ spec }) => spec.sources).spec.sources).toEqual([
      {
        name: 'ORDERS',
        subjectTransforms: [{ source: 'orders.ordered.*', dest: '{{partition(2,1)}}.orders.ordered.{{wildcard(1)}}' }],
      },
    ]);
  });

  it.each([
    [{ ordered: { startAt: 'new' } }, /cannot express `startAt: 'new'`/],
    [{ options: { streams: [{ ...ORDERS, retention: 'workqueue' }] } }, /cannot express a sourcing consumer/],
  ] as [BillingConfig, RegExp][])('refuses what NACK cannot express: %j', async (config, message) => {
    expect(await offline(config).run('manifest --format nack')).toEqual({
      code: 5,
      stdout: '',
      stderr: expect.stringMatching(message),
    });
  });
});

it('a stream that somebody else owns is expected, if the handlers name it', async () => {
  const unnamed = await offline({ options: { streams: [] } }).run('manifest');
  const named = await offline({
    options: { streams: [], defaults: { stream: 'ORDERS' } },
    handlers: { 'orders.theirs': { durable: 'theirs', bind: true } },
  }).json('manifest');

  expect(unnamed).toMatchObject({
    code: 5,
    stderr: expect.stringMatching(/^- Orders.plain: only a server could say .* `stream`\.$/m),
  });
  expect(named.expected).toEqual({ streams: ['ORDERS'], consumers: [{ stream: 'ORDERS', name: 'theirs' }] });
  expect(names(named.streams)).not.toContain('ORDERS');
});

it('a named connection has a manifest of its own', async () => {
  const commands = offline({
    eu: { service: 'europe', streams: [{ name: 'EU', subjects: ['eu.>'] }] },
    handlers: { 'eu.orders': { connection: 'eu' } },
  });

  expect(names((await commands.json('manifest --connection eu')).streams)).toEqual([
    'EU',
    'njs1-dead-europe',
    'njs1-redrive-europe',
  ]);
  expect((await commands.run('manifest')).stderr).toContain('Use --connection for: eu.');
  expect(await commands.run('manifest --connection us')).toMatchObject({ code: 2 });
});

it.each(['CONFIGURATION_LOADER', 'VALIDATED_ENV_LOADER'])(
  'the options see what @nestjs/config sets in its %s, which nothing injects',
  async (token) => {
    expect((await offline({ loaded: { token, service: 'loaded' } }).json('manifest')).service).toBe('loaded');
  },
);

it('a file that starts the application gives its module, and starts nothing', async () => {
  const main = applicationFile('NestFactory.createMicroservice(AppModule).finally(() => console.log("Started"));');
  const BILLING = JSON.stringify({ options: { connection: { servers: NO_SERVER.url } } });

  const { code, stdout, stderr } = await cliFor(NO_SERVER, { BILLING }).run(['manifest', '--module', main]);

  expect(code).toBe(0);
  expect(JSON.parse(stdout).service).toBe('billing');
  expect(stderr).not.toMatch(/Started|Nest\]/);
});

it('the permissions take the inbox of the flag, reach no other stream, and come with what was assumed', async () => {
  const { stdout, stderr } = await offline({ options: { streams: [], defaults: { stream: 'ORDERS' } } }).run(
    'manifest --format permissions --inbox-prefix _INBOX_billing --publish mail.send',
  );

  expect({
    inboxes: stdout.match(/_INBOX[^"]*/g),
    publishes: stdout.includes('"mail.send"'),
    onAnyStream: stdout.match(/STREAM\.[A-Z.]+\*/g),
    stderr,
  }).toEqual({
    inboxes: ['_INBOX_billing.>'],
    publishes: true,
    onAnyStream: null,
    stderr: expect.stringContaining('Stream ORDERS is not declared'),
  });
});

it("a worker's permissions cover the contracts in `sends`", async () => {
  const file = applicationFile(`
    const { defineMessage, typeOnly } = load('nest-jetstream/contracts');
    const sends = [defineMessage('mail.{userId}.send', { schema: typeOnly() })];
    exports.AppModule = JetStreamModule.forRoot({ service: 'billing', sends });`);

  const { permissions } = await cliFor(NO_SERVER).json(['manifest', '--module', file, '--publish', 'sms.send']);

  expect(permissions.worker.publish).toEqual(expect.arrayContaining(['mail.*.send', 'sms.send']));
  expect(permissions.operator.publish).not.toContain('mail.*.send');
});

it('the JSON stays valid when an option has a control character', async () => {
  const description = 'a\x85b';

  const { streams } = await offline({ options: { streams: [{ ...ORDERS, description }] } }).json('manifest');

  expect(streams[0].config.description).toBe(description);
});

it('no credential of the module is printed', async () => {
  const commands = offline({ options: { connection: { servers: 'nats://u:hunter2@127.0.0.1:1', pass: 'hunter2' } } });

  for (const format of ['json', 'nack', 'permissions']) {
    expect(JSON.stringify(await commands.run(`manifest --format ${format}`))).toMatch(/^\{"code":0(?!.*hunter2)/);
  }
});

it.each([
  ['a missing file', () => ['--module', 'dist/nothing.js'], 2, 'is not a file. Build the application first'],
  ['a file with no module', () => ['--module', require.resolve('js-yaml')], 2, 'exports no Nest module'],
  [
    'a file that fails',
    () => ['--module', scratchFile('throw new Error("no DATABASE_URL\\nno PORT")')],
    1,
    'could not be loaded: no DATABASE_URL\nno PORT',
  ],
  [
    'an options factory that never returns',
    () => [
      '--load-timeout=100ms',
      '--module',
      applicationFile(`exports.AppModule = JetStreamModule.forRootAsync({ useFactory: () => new Promise(() => {}) });`),
    ],
    1,
    'was not read within 100ms',
  ],
  ['an inbox with a wildcard', () => ['--module', MODULE, '--inbox-prefix', '_INBOX.>'], 2, 'contains a wildcard'],
  ['another service', () => ['--module', MODULE, '--service', 'mail'], 2, "the module's service is 'billing'"],
  ['a TypeScript file', () => ['--module', __filename], 1, 'Name the compiled file'],
  ['another export', () => ['--module', MODULE, '--export', 'Root'], 2, 'exports the modules AppModule'],
  [
    'a role without its format',
    () => ['--module', MODULE, '--role', 'operator'],
    2,
    '--role needs --format permissions',
  ],
])('%s gets a message that names the cause', async (_, flags, code, message) => {
  expect(await cliFor(NO_SERVER).run(['manifest', ...flags()])).toMatchObject({
    code,
    stderr: expect.stringContaining(message),
  });
});

it("a mistake that would fail the application's start is named", async () => {
  const result = await offline({ ordered: { concurrency: 0 } }).run('manifest');

  expect(result).toMatchObject({ code: 5, stderr: expect.stringContaining('Orders.ordered: `concurrency` must be') });
});
