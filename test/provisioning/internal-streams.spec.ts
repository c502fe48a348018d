import { NonRetryableError } from 'nest-jetstream';
import { idle, refusal } from '../startup/refusal';
import { healthOf } from '../storage/support';
import { deadLetters, handler, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { gate, range, until } from '../support/wait';
import { everyKind, MIB, ownStreamsOf } from './support';

const SMALL = 64 * 1024;
const DEAD = 'njs1-dead-shop';

it('`internalStreams` applies to every stream and bucket of the library, and to no other', async () => {
  const nats = await startNats();
  const { controllers, exercise } = everyKind();

  await exercise(await startApp(nats, { controllers, internalStreams: { maxBytes: 8 * MIB, storage: 'memory' } }));

  const settings = (await ownStreamsOf(nats)).map(({ max_bytes, storage, discard }) => [max_bytes, storage, discard]);
  expect(settings).toEqual(range(8).map(() => [8 * MIB, 'memory', 'new']));
  expect((await nats.jsm.streams.info('JOBS')).config).toMatchObject({ max_bytes: -1, storage: 'file' });
});

it("a stream's own option comes before `internalStreams.maxBytes`, and its other limits do not", async () => {
  const nats = await startNats();
  const sizeWith = async (deadLetters: object) => {
    const options = { controllers: [handler('jobs.>', {}, idle)], internalStreams: { maxBytes: MIB }, deadLetters };
    await (await startApp(nats, options)).app.close();
    return (await nats.jsm.streams.info(DEAD)).config.max_bytes;
  };

  expect(await sizeWith({ maxBytes: 2 * MIB })).toBe(2 * MIB);
  expect(await sizeWith({ maxAge: '1d' })).toBe(MIB);
});

it('a change of storage is refused, and deletes nothing', async () => {
  const nats = await startNats();
  const controllers = [handler('jobs.>', {}, idle)];
  await (await startApp(nats, { controllers })).app.close();

  expect(await refusal(nats, { controllers, internalStreams: { storage: 'memory' } })).toMatch(
    /KV_njs1-attempts-shop: the server refuses to change `storage` from 'file' to 'memory'/,
  );
});

it.each([
  [{ maxBytes: 64 }, '`internalStreams.maxBytes` must be a number of bytes from 65536'],
  [{ replicas: 0 }, '`internalStreams.replicas` must be a whole number from 1 to 5'],
  [{ max_bytes: MIB }, '`internalStreams.max_bytes` is not an option'],
  [{ placement: { tags: 'ssd' } }, '`internalStreams.placement.tags` must be an array'],
])('the option %j is refused', async (internalStreams, message) => {
  expect(await refusal(await startNats(), { internalStreams: internalStreams as object })).toContain(message);
});

it.each(['file', 'memory'] as const)(
  'a full bucket in %s refuses new keys, says so, and forgets no old one',
  async (storage) => {
    const nats = await startNats();
    const runs: number[] = [];
    const controllers = [handler('jobs.>', { idempotency: { key: String }, concurrency: 1 }, (n) => runs.push(n))];
    const app = await startApp(nats, { controllers, internalStreams: { maxBytes: SMALL, storage } });

    await app.publisher.publishMany(range(600).map((n) => ({ subject: 'jobs.a', data: n })));

    await until(() =>
      app.errors.some(({ message }) => message.includes('the stream KV_njs1-idempotency-shop is full')),
    );
    expect((await healthOf(app)).warnings).toContainEqual(
      expect.stringMatching(/KV_njs1-idempotency-shop \(idempotency keys\) is full.*Raise `internalStreams.maxBytes`/),
    );
    expect(runs.length).toBeLessThan(600);
    await app.app.close();
    const larger = await startApp(nats, { controllers, internalStreams: { maxBytes: MIB, storage } });
    for (const n of [0, 600]) await larger.publisher.publish('jobs.a', n);
    await until(() => runs.length >= 601);
    expect(runs.sort((a, b) => a - b)).toEqual(range(601));
    expect((await healthOf(larger)).warnings).toEqual([]);
  },
);

it.each([
  ['internalStreams.maxBytes', { internalStreams: { maxBytes: SMALL } }],
  ['deadLetters.maxBytes', { deadLetters: { maxBytes: SMALL } }],
  ['deadLetters.maxMessages', { deadLetters: { maxMessages: 2 } }],
])('a lower `%s` that would delete dead letters is held back with a warning', async (_, limits) => {
  const nats = await startNats();
  const { controllers, state } = everyKind();
  state.isBroken = true;
  const first = await startApp(nats, { controllers });
  for (const n of range(5)) await first.publisher.publish(`jobs.plain.${n}`, 'x'.repeat(30_000));
  await deadLetters(first, 5);
  await first.app.close();

  const { admin, logs } = await startApp(nats, { controllers, ...limits });

  expect(await admin.listDeadLetters()).toHaveLength(5);
  expect(logs).toContainEqual(expect.stringContaining(`of stream ${DEAD} is not applied`));
});

it.each([
  ['no handler', [], []],
  ['only a broadcast', [{ broadcast: true }], ['KV_njs1-control-shop', DEAD]],
  ['a plain handler', [{}], ['KV_njs1-attempts-shop', 'KV_njs1-control-shop', DEAD]],
])('a service with %s gets only the streams that it uses', async (_, handlers, names) => {
  const nats = await startNats();

  await startApp(nats, { controllers: handlers.map((options) => handler('jobs.>', options, idle)) });

  expect((await ownStreamsOf(nats)).map(({ name }) => name)).toEqual(names);
});

it.each([
  ['KV_njs1-order-shop', { max_age: 3600e9 }],
  ['njs1-backlog-shop', { max_msgs_per_subject: 1 }],
  ['njs1-redrive-shop', { max_age: 3600e9 }],
  ['njs1-redrive-shop', { no_ack: true }],
])("`provision: 'verify'` refuses the stream %s with %j, which would lose or refuse entries", async (name, change) => {
  const nats = await startNats();
  const { controllers } = everyKind();
  const options = { controllers: controllers.slice(2), internalStreams: { storage: 'file' as const } };
  await (await startApp(nats, options)).app.close();
  await nats.jsm.streams.update(name, change);

  expect(await refusal(nats, { ...options, provision: 'verify' })).toMatch(
    new RegExp(`Stream ${name} .* change \`${Object.keys(change)[0]}\``),
  );
});

it.each([
  ['a plain handler', {}],
  ['an ordered one', { ordered: { key: 'key', onExhausted: 'skip' } }],
] as const)('%s works on when the attempts bucket is full, says so, and empties it', async (_, options) => {
  const nats = await startNats();
  const runs = new Map<number, number>();
  const fail = (n: number) => {
    runs.set(n, (runs.get(n) ?? 0) + 1);
    throw new Error('failed'.repeat(200));
  };
  const app = await startApp(nats, {
    internalStreams: { maxBytes: SMALL },
    deadLetters: { maxBytes: 8 * MIB },
    controllers: [handler('jobs.{key}', { ...options, retry: { attempts: 3, backoff: ['300ms'] } }, fail)],
  });

  await app.publisher.publishMany(range(150).map((n) => ({ subject: `jobs.${n}`, data: n })));

  await until(async () => (await nats.jsm.streams.info(DEAD)).state.messages === 150);
  expect(new Set(runs.values())).toEqual(new Set([3]));
  expect(app.errors[0]!.message).toContain('the stream KV_njs1-attempts-shop is full');
  await until(async () => (await nats.jsm.streams.info('KV_njs1-attempts-shop')).state.messages === 0);
});

it('a limited dead-letter queue fills with whole dead letters, and not with first parts', async () => {
  const nats = await startNats();
  const { open, opened } = gate();
  let started = 0;
  const failTogether = async () => {
    if (++started === 8) open();
    await opened;
    throw new NonRetryableError('failed');
  };
  const app = await startApp(nats, {
    deadLetters: { maxBytes: 4 * MIB },
    controllers: [handler('jobs.>', {}, failTogether)],
  });

  for (const n of range(8)) await app.publisher.publish(`jobs.${n}`, 'x'.repeat(900_000));

  expect(await deadLetters(app, 4)).toHaveLength(4);
});
