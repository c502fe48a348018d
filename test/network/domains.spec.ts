import { JetStreamHealthIndicator, JetStreamModule, type JetStreamModuleOptions } from 'nest-jetstream';
import { grantsFor } from '../../lib/broker/address';
import { NatsBroker } from '../../lib/broker/nats/nats-broker';
import { jobs } from '../sourcing/support';
import { idle, refusal } from '../startup/refusal';
import { fill, LIMITS, recorder } from '../storage/support';
import { allSettled, deadLetters, handler, startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { cliFor } from '../support/cli';
import { freePort, type Nats, startNats } from '../support/nats-server';
import { describeWith, itWith, serverHas } from '../support/server-features';
import { range, until } from '../support/wait';
import { allowing, APP_USER, ORDERS, startAccounts, startLeaf, V2_ACKS } from './domains-support';

interface Network {
  /** The test's connection to the JetStream that holds the streams. */
  holder: Nats;
  entry: { url: string };
  options: Pick<JetStreamModuleOptions, 'jetstream' | 'connection'>;
  flags: string;
}

const inHub = { jetstream: { domain: 'hub' } };
const imported = { jetstream: { apiPrefix: 'JS.shared.API' }, connection: APP_USER };

async function behindLeaf(settings?: Parameters<typeof startLeaf>[0]): Promise<Network> {
  const { hub, leaf } = await startLeaf(settings);
  return { holder: hub, entry: leaf, options: inHub, flags: '--js-domain hub' };
}

async function acrossAccounts(config?: string): Promise<Network> {
  const holder = await startAccounts(config);
  const flags = '--js-api-prefix JS.shared.API --user app --password change-me';
  return { holder, entry: holder, options: imported, flags };
}

async function usesEveryFeature({ holder, entry, options, flags }: Network) {
  const runs: Record<string, unknown[]> = { plain: [], once: [], limited: [], ordered: [], failing: [] };
  const record = (name: string) => (payload: unknown) => void runs[name]!.push(payload);
  let isBroken = true;
  const delays = serverHas('schedules');
  const app = await startApp(entry, {
    ...options,
    streams: [{ ...ORDERS, ...(delays && { allow_msg_schedules: true }) }],
    controllers: [
      handler('orders.plain', { durable: 'plain' }, record('plain')),
      handler('orders.once', { durable: 'once', idempotency: { key: String } }, record('once')),
      handler('orders.limited', { durable: 'limited', rateLimit: { max: 100, per: '1s' } }, record('limited')),
      handler('orders.keyed.{id}', { durable: 'keyed', ordered: { key: 'id', partitions: 2 } }, record('ordered')),
      handler('orders.failing', { durable: 'failing', retry: { attempts: 2, backoff: [1] } }, (payload) => {
        if (isBroken) throw new Error('broken');
        record('failing')(payload);
      }),
    ],
  });
  const { publisher } = app;
  for (const number of range(5)) {
    for (const name of ['plain', 'limited', 'keyed.a']) await publisher.publish(`orders.${name}`, number);
    await publisher.publish('orders.once', 'same');
  }
  if (delays) await publisher.publish('orders.plain', 'late', { delay: 50 });
  await publisher.publish('orders.failing', 'again');
  await deadLetters(app, 1);
  isBroken = false;

  const cli = cliFor(entry);
  expect(await cli.run(`dlq redrive --consumer failing --yes ${flags}`)).toMatchObject({ code: 0 });

  await until(() => runs.failing!.length === 1 && runs.ordered!.length === 5 && runs.plain!.length === 5 + +delays);
  await allSettled(holder, 'ORDERS');
  await until(async () => (await holder.jsm.streams.info('njs1-redrive-shop')).state.messages === 0);
  expect(runs).toMatchObject({ once: ['same'], ordered: range(5), limited: { length: 5 } });
  expect(await app.admin.listDeadLetters()).toEqual([]);
  expect((await app.app.get(JetStreamHealthIndicator).check()).jetstream.problems).toEqual([]);
  await app.app.close();
  expect(app.errors).toEqual([]);
}

describe('handlers, publishing and the command line work', () => {
  it('behind a leaf node without JetStream', async () => usesEveryFeature(await behindLeaf()));

  it('behind a leaf node with a domain of its own, which stays empty', async () => {
    const network = await behindLeaf({ edge: true, hubConfig: serverHas('v2Acks') ? V2_ACKS : '' });

    await usesEveryFeature(network);

    expect(await (network.entry as Nats).jsm.streams.names().next()).toEqual([]);
  });

  it('across two accounts, with the documented exports and imports', async () =>
    usesEveryFeature(await acrossAccounts()));
});

describe.each([
  ['behind a leaf node', behindLeaf],
  ['across two accounts', acrossAccounts],
])('a worker %s', (_, start) => {
  it('leaves no pull behind when it stops, and sees only the headers that were published', async () => {
    const { holder, entry, options } = await start();
    const seen: unknown[] = [];
    const controllers = [
      handler('orders.new', { durable: 'work' }, (_, ctx) => void seen.push([ctx.attempt, ctx.headers.keys()])),
    ];
    const first = await startApp(entry, { ...options, streams: [ORDERS], controllers });
    const openPulls = async () => (await holder.jsm.consumers.info('ORDERS', 'work')).num_waiting;
    await until(openPulls);

    await first.app.close();
    await until(async () => (await openPulls()) === 0, 3000);
    const second = await startApp(entry, { ...options, streams: [ORDERS], controllers });
    await second.publisher.publish('orders.new', 1);

    await allSettled(holder, 'ORDERS');
    expect(seen).toEqual([[1, expect.not.arrayContaining(['Nats-Request-Info'])]]);
  });
});

describe('a JetStream behind a leaf node', () => {
  it('is used again after the link was cut', async () => {
    const { hub, leaf, link } = await startLeaf();
    const runs: unknown[] = [];
    const controllers = [handler('jobs.run', { ackWait: '1s', idempotency: true }, (job) => void runs.push(job))];
    await startApp(leaf, { ...inHub, controllers });

    link.cut();
    await hub.js.publish('jobs.run', '1');

    await allSettled(hub);
    expect(runs).toEqual([1]);
  });

  it("makes a dead letter of a message that used up a bound consumer's deliveries", async () => {
    const { hub, leaf } = await startLeaf();
    await hub.jsm.streams.add(ORDERS);
    await hub.jsm.consumers.add('ORDERS', { durable_name: 'theirs', ack_policy: 'explicit', max_deliver: 1 });
    await hub.js.publish('orders.new', '1');
    const taken = await (await hub.js.consumers.get('ORDERS', 'theirs')).next();
    const controllers = [handler('orders.>', { durable: 'theirs', bind: true }, idle)];
    const app = await startApp(leaf, { ...inHub, streams: [], controllers });

    taken!.nak();

    expect(await deadLetters(app, 1)).toMatchObject([{ sequence: 1 }]);
  });

  it('makes room for its records when the storage is full', async () => {
    const { hub, leaf } = await startLeaf({ hubConfig: LIMITS.account(6) });
    const { controllers, done } = recorder({ idempotency: true });
    const options = { ...inHub, controllers, streams: [jobs('workqueue')] };
    await (await startApp(leaf, options)).app.close();
    const count = await fill(hub);

    await startApp(leaf, options);

    await until(() => done.length >= count);
  });

  it('gets the signal that makes a leader step down', async () => {
    const { hub, leaf } = await startLeaf();
    const broker = new NatsBroker({ servers: leaf.url }, inHub);
    onCleanup(() => broker.close());
    await broker.connect({ connected: idle, disconnected: idle, failed: idle });
    const signals = hub.nc.subscribe('$JS.API.STREAM.LEADER.STEPDOWN.JOBS');
    await hub.nc.flush();

    broker.signal('$JS.API.STREAM.LEADER.STEPDOWN.JOBS');

    await until(() => signals.getReceived() === 1);
  });

  it("can be a named connection's, next to the leaf node's own", async () => {
    const { hub, leaf } = await startLeaf({ edge: true });
    const central = { name: 'central', service: 'central', connection: { servers: leaf.url }, streams: [ORDERS] };

    await startApp(leaf, { imports: [JetStreamModule.forRoot({ ...central, ...inHub })] });

    expect(await hub.jsm.streams.names().next()).toEqual(['ORDERS']);
    expect(await leaf.jsm.streams.names().next()).toEqual(['JOBS']);
  });
});

describeWith('durableSourcing')('a source', () => {
  const copyOf = (source: object) => ({
    name: 'COPY',
    sources: [{ name: 'ORDERS', consumer: { name: 'copier' }, ...source }],
  });
  const workQueue = { ...ORDERS, retention: 'workqueue' as const };
  const sourceOf = async ({ jsm }: Nats) => (await jsm.streams.info('COPY')).config.sources;
  const copied = ({ jsm }: Nats) => until(async () => (await jsm.streams.info('COPY')).state.messages === 1);

  it('is copied from the leaf node to the hub, and is the same for an instance on the hub', async () => {
    const { hub, leaf } = await startLeaf({ edge: true });
    await leaf.jsm.streams.add(workQueue);
    const streams = [copyOf({ domain: 'edge' })];
    const app = await startApp(leaf, { ...inHub, streams });
    const declared = await sourceOf(hub);

    await leaf.js.publish('orders.new', '1');
    await copied(hub);
    const direct = await startApp(hub, { streams });

    expect(await sourceOf(hub)).toEqual(declared);
    expect((await app.admin.status()).sources).toMatchObject([{ domain: 'edge', problems: [] }]);
    expect([...app.errors, ...direct.errors]).toEqual([]);
  });

  it("takes the domain from the imported API, and not from the service's leaf node", async () => {
    const port = await freePort();
    const hubConfig = `jetstream { domain: hub }\nleafnodes { listen: "127.0.0.1:${port}", no_advertise: true }`;
    const holder = await startAccounts(hubConfig);
    const remote = `leafnodes { remotes: [{ url: "nats://app:change-me@127.0.0.1:${port}" }] }`;
    const leaf = await startNats(`server_name: edge\njetstream { domain: edge }\n${remote}`);
    await until(() => leaf.nc.request('JS.shared.API.INFO', '', { timeout: 500 }).catch(() => false));
    const streams = [workQueue, copyOf({})];
    const app = await startApp(leaf, { jetstream: imported.jetstream, streams });
    const declared = await sourceOf(holder);

    await app.publisher.publish('orders.new', 1);
    await copied(holder);
    const direct = await startApp(holder, { connection: { user: 'shared', pass: 'change-me' }, streams });

    expect(await sourceOf(holder)).toEqual(declared);
    expect([...app.errors, ...direct.errors]).toEqual([]);
  });
});

describe('permissions with a domain', () => {
  const logical = ['$JS.API.STREAM.>', '$JS.API.CONSUMER.>', '$JS.API.INFO', '$KV.>', '_NJS1.>', '$JS.ACK.JOBS.>'];
  const options = { ...inHub, connection: APP_USER, controllers: [handler('jobs.run', { idempotency: true }, idle)] };
  const onLeaf = async (grants: string[]) => {
    const { hub, leaf } = await startLeaf({ leafConfig: allowing(grants) });
    return { holder: hub, entry: leaf };
  };
  const onHub = async (grants: string[]) => {
    const hub = await startNats(`jetstream { domain: hub }\n${allowing(grants)}`);
    return { holder: hub, entry: hub };
  };
  const places = [
    { place: 'behind a leaf node', start: onLeaf, form: 0 },
    { place: 'on the hub', start: onHub, form: -1 },
  ];
  const grants = (subjects: string[], form: number) =>
    subjects.map((subject) => (subject.includes('ACK') ? subject : grantsFor(subject, inHub.jetstream).at(form)!));

  it.each(places)('need one form of each grant $place', async ({ start, form }) => {
    const { holder, entry } = await start(grants(logical, form));
    const { errors } = await startApp(entry, options);

    await holder.js.publish('jobs.run', '1');

    await allSettled(holder);
    expect(errors).toEqual([]);
  });

  describe.each(places)('name the missing grant at start $place', ({ start, form }) => {
    it.each(['$JS.API.STREAM.>', '$JS.API.CONSUMER.>', '$KV.>'])('%s', async (missing) => {
      const others = logical.filter((subject) => subject !== missing);
      const { entry } = await start(grants(others, form));

      const message = await refusal(entry, options);

      expect(message).toContain('lacks the permission');
      expect(message.split(/[ (]/)).toContainEqual(
        expect.stringMatching(`^${grants([missing], form)[0]!.slice(0, -1).replace(/[$.]/g, '\\$&')}`),
      );
    });
  });

  itWith('v2Acks')('need only the v2 ack grant if the hub uses that form', async () => {
    const allowed = [...grants(logical.slice(0, -1), 0), '$JS.ACK.hub.*.JOBS.>'];
    const { hub, leaf } = await startLeaf({ edge: true, hubConfig: V2_ACKS, leafConfig: allowing(allowed) });
    const { errors } = await startApp(leaf, options);

    await hub.js.publish('jobs.run', '1');

    await allSettled(hub);
    expect(errors).toEqual([]);
  });
});

describe('a wrong address', () => {
  it.each([
    [{ domain: 'hub', apiPrefix: 'JS.a.API' }, '`jetstream` takes either `domain` or `apiPrefix`'],
    [{ domain: '' }, '`jetstream.domain` must be a name'],
    [{ domain: '*' }, '`jetstream.domain` must be a name'],
    [{ domain: 'hub.' }, '`jetstream.domain` must be a name'],
    [{ domain: '$JS.hub.API' }, "`jetstream.domain` must be only the domain's name, 'hub'"],
    ...['', '.', 'JS.a.API.>', 'JS.*.API', 'JS..API', 'JS.API..', 'JS a', 7].map((apiPrefix) => [
      { apiPrefix },
      '`jetstream.apiPrefix` must be a subject without wildcards',
    ]),
    ['hub', '`jetstream` must be an object'],
  ] as [object, string][])('is refused: %j', async (jetstream, problem) => {
    expect(await refusal(await startNats(), { jetstream })).toContain(problem);
  });

  it.each([{}, { apiPrefix: '$JS.API.' }, { apiPrefix: '$JS.hub.API.' }])('is not %j', async (jetstream) => {
    const hub = await startNats('jetstream { domain: hub }');

    await startApp(hub, { jetstream, controllers: [handler('jobs.run', {}, idle)] });

    expect(await hub.jsm.streams.names().next()).toContain('JOBS');
  });

  it('is named when nothing answers there, and so are the option and the flags', async () => {
    const { leaf } = await startLeaf();
    const cli = cliFor(leaf);

    expect(await refusal(leaf)).toMatch(/seems to be off.*`jetstream` option/);
    expect(await refusal(leaf, { jetstream: { domain: 'hob' } })).toMatch(/JetStream domain hob.*seems to be off/);
    expect(await refusal(leaf, { jetstream: { apiPrefix: 'JS.x' } })).toMatch(/API prefix JS\.x.*seems to be off/);
    expect(await cli.run('status --js-domain hob')).toMatchObject({
      code: 3,
      stderr: expect.stringMatching(/seems to be off.*JetStream domain hob.*--js-domain/),
    });
  });

  it('includes none, in an account that only imports JetStream', async () => {
    const nats = await startAccounts();

    expect(await refusal(nats, { connection: APP_USER })).toContain('`jetstream` option');
    expect((await cliFor(nats).run('status --user app --password change-me')).stderr).toContain('--js-api-prefix');
  });

  it.each([
    [['--js-domain', 'a', '--js-api-prefix', 'b'], 'Give either --js-domain or --js-api-prefix.'],
    [['--js-domain', ''], '--js-domain must be a name'],
    [['--js-api-prefix', 'JS.>'], '--js-api-prefix must be a subject'],
  ])('is wrong usage on the command line: %j', async (flags, problem) => {
    const result = await cliFor(await startNats()).run(['status', ...flags]);

    expect(result).toMatchObject({ code: 2, stderr: expect.stringContaining(problem) });
  });
});
