import { createHash, randomBytes } from 'node:crypto';
import { JetStreamHealthIndicator } from 'nest-jetstream';
import { keyOf } from '../../lib/features/dead-letters/letter-format';
import { type App, type AppOptions, deadLetters, handler, startApp } from '../support/app';
import { itWith } from '../support/server-features';
import { gate, range, until } from '../support/wait';
import { limited, oldestServer, startLeafOfHub } from './leaf-support';

type Hub = Awaited<ReturnType<typeof startLeafOfHub>>['hub'];

const MAX_PAYLOAD = 1024 * 1024;
const DEAD = 'njs1-dead-shop';
const NO_CONSUMERS = ['dead', 'backlog', 'redrive'].map(
  (kind) => `$JS.API.CONSUMER.CREATE.njs1-${kind}-shop.njs1-read`,
);
const text = (bytes: number) => randomBytes(bytes / 2).toString('hex');
const hash = (data: string | Uint8Array) => createHash('sha256').update(data).digest('hex').slice(0, 16);
const jobs = (config: object) => ({ streams: [{ name: 'JOBS', subjects: ['jobs.>'], ...config }] });
const oldestAt = async ({ admin }: App) => (await admin.status()).consumers[0]!.oldestAt;

/** A handler that fails until it is repaired, and then records the hashes of its payloads. */
function flaky(options: object = {}) {
  const state = { isBroken: true, seen: [] as string[] };
  const run = (payload: string) => {
    if (state.isBroken) throw new Error('broken');
    state.seen.push(hash(payload));
  };
  return { state, controllers: [handler('jobs.{id}', { durable: 'run', retry: { attempts: 1 }, ...options }, run)] };
}

/** A handler that holds its messages until the test ends. */
async function startStuck(nats: { url: string }, options: AppOptions) {
  const controllers = [handler('jobs.run', { durable: 'run' }, () => gate().opened)];
  return startApp(nats, { ...options, controllers, shutdownTimeout: 1 });
}

function createEarlierStream({ jsm }: Hub) {
  return jsm.streams.add({
    name: DEAD,
    subjects: ['_NJS1.dead.shop.>'],
    discard: 'new',
    metadata: { 'njs.format': '1' },
  });
}

/** Stores a dead letter as earlier releases did: whole or in parts, of up to `max_payload` less 192 bytes. */
async function storeEarlierLetter({ js }: Hub, sequence: number, payload: string, storedAt = '1') {
  const position = { v: 1 as const, stream: 'JOBS', consumer: 'run', sequence, storedAt, generation: 0 };
  const error = { name: 'Error', message: 'broken', stack: '' };
  const head = { ...position, reason: 'terminated', error, attempts: 1, failedAt: new Date().toISOString() };
  const original = Buffer.from(`${JSON.stringify({ subject: 'jobs.a', headers: [] })}\n${JSON.stringify(payload)}`);
  const [key, size] = [keyOf(position), MAX_PAYLOAD - 192];
  const write = (subject: string, body: string | Uint8Array) =>
    js.publish(`_NJS1.dead.shop.${subject}`, body, { expect: { lastSubjectSequence: 0 } });
  const whole = `${JSON.stringify(head)}\n${original}`;
  if (whole.length <= size) return write(`letter.run.${key}`, whole);
  const parts = { count: Math.ceil(original.length / size), size, checksum: hash(original) };
  for (const index of range(parts.count)) {
    await write(`part.${key}.${size}.${index}`, original.subarray(index * size, (index + 1) * size));
  }
  return write(`letter.run.${key}`, `${JSON.stringify({ ...head, parts })}\n`);
}

describe('a large dead letter behind a leaf node', () => {
  it.each([
    ['a plain handler', {}],
    ['an ordered handler', { ordered: { key: 'id', partitions: 2 } }],
  ])('of %s is listed and redriven without a temporary consumer', async (_, options) => {
    const { leaf, isLinked } = await startLeafOfHub({ denied: NO_CONSUMERS });
    const { state, controllers } = flaky(options);
    const app = await startApp(leaf, { ...limited, controllers });
    const payloads = [text(782_000), text(850_000), text(MAX_PAYLOAD - 400)];
    for (const [index, payload] of payloads.entries()) await app.publisher.publish(`jobs.${index}`, payload);

    const letters = await deadLetters(app, 3);
    state.isBroken = false;
    await app.admin.redrive({ ids: letters.map(({ id }) => id) });

    await until(() => state.seen.length === 3);
    expect(state.seen.sort()).toEqual(payloads.map(hash).sort());
    expect(await isLinked()).toBe(true);
  });

  it.each([{}, { domain: 'hub' }])('that an earlier release stored is redriven and removed (%j)', async (jetstream) => {
    const { hub, leaf, isLinked } = await startLeafOfHub(jetstream);
    await createEarlierStream(hub);
    const payloads = [text(10), text(850_000), text(MAX_PAYLOAD - 100), text(10)];
    for (const [index, payload] of payloads.entries()) await storeEarlierLetter(hub, index + 1, payload);
    const { state, controllers } = flaky();
    state.isBroken = false;
    const app = await startApp(leaf, { controllers, jetstream });

    const letters = await app.admin.listDeadLetters();
    await app.admin.redrive({ ids: letters.map(({ id }) => id) });

    await until(() => state.seen.length === 4);
    expect(state.seen.sort()).toEqual(payloads.map(hash).sort());
    await until(async () => (await hub.jsm.streams.info(DEAD)).state.messages === 0);
    expect(await isLinked()).toBe(true);
    expect(app.errors).toEqual([]);
  });

  it('that an earlier release stored names the missing permission, and is still read on the hub', async () => {
    const { hub, leaf, isLinked } = await startLeafOfHub({ denied: NO_CONSUMERS });
    await createEarlierStream(hub);
    await storeEarlierLetter(hub, 1, text(850_000));
    const { admin } = await startApp(leaf, { ...limited, controllers: flaky().controllers });

    await expect(admin.listDeadLetters()).rejects.toThrow(`publish to $JS.API.CONSUMER.CREATE.${DEAD}.*`);

    expect(await isLinked()).toBe(true);
    expect(await (await startApp(hub)).admin.listDeadLetters()).toHaveLength(1);
  });

  it("needs no new permission in an earlier release's stream that was small at start", async () => {
    const { hub, leaf } = await startLeafOfHub({ denied: NO_CONSUMERS });
    await createEarlierStream(hub);
    await storeEarlierLetter(hub, 100, text(10));
    const app = await startApp(leaf, { ...limited, controllers: flaky().controllers });

    await app.publisher.publish('jobs.a', text(850_000));

    expect(await deadLetters(app, 2)).toHaveLength(2);
  });

  it("is read with `provision: 'verify'`, which creates no consumer", async () => {
    const { leaf, isLinked } = await startLeafOfHub();
    const worker = await startApp(leaf, { controllers: flaky().controllers });
    await worker.publisher.publish('jobs.a', text(850_000));
    await deadLetters(worker, 1);
    await worker.app.close();
    const creations = leaf.nc.subscribe('$JS.API.CONSUMER.CREATE.>', { callback: () => {} });
    await leaf.nc.flush();

    const { admin } = await startApp(leaf, { provision: 'verify', streams: [] });

    expect(await admin.listDeadLetters()).toHaveLength(1);
    await leaf.nc.flush();
    expect(creations.getReceived()).toBe(0);
    expect(await isLinked()).toBe(true);
  });

  it.each([850_000, MAX_PAYLOAD - 100])(
    'of %i bytes gets no new parts if an earlier release stored it',
    async (size) => {
      const { hub, leaf } = await startLeafOfHub();
      await createEarlierStream(hub);
      await hub.jsm.streams.add({ name: 'JOBS', subjects: ['jobs.>'] });
      const payload = text(size);
      await hub.js.publish('jobs.a', JSON.stringify(payload));
      const { timestampNanos } = (await (await hub.js.consumers.get('JOBS')).next())!;
      const { seq: stored } = await storeEarlierLetter(hub, 1, payload, String(timestampNanos));

      await startApp(leaf, { controllers: flaky().controllers });

      await until(async () => (await hub.jsm.consumers.info('JOBS', 'run')).ack_floor.stream_seq === 1);
      expect((await hub.jsm.streams.info(DEAD)).state.messages).toBe(stored);
    },
  );

  it("is refused by size if it is over the leaf's own max_payload", async () => {
    const { hub, leaf, isLinked } = await startLeafOfHub({ hubConfig: 'max_payload: 2MB' });
    await createEarlierStream(hub);
    await hub.js.publish('_NJS1.dead.shop.letter.run.0', text(1_500_000));
    const { admin } = await startApp(leaf);

    await expect(admin.listDeadLetters()).rejects.toThrow('Message 1 has 1500000 bytes');
    expect(await isLinked()).toBe(true);
  });
});

describe("a large message in the user's stream behind a leaf node", () => {
  it('shows its age', async () => {
    const { hub, leaf, isLinked } = await startLeafOfHub();
    const app = await startStuck(leaf, {});
    await app.publisher.publish('jobs.run', text(MAX_PAYLOAD - 200));

    const { first_ts: storedAt } = (await hub.jsm.streams.info('JOBS')).state;
    expect(await until(() => oldestAt(app))).toEqual(new Date(storedAt));
    expect(await isLinked()).toBe(true);
  });

  it('has an unknown age in a stream that has reached `max_consumers`', async () => {
    const { leaf, isLinked } = await startLeafOfHub({ hub: oldestServer() });
    const app = await startStuck(leaf, jobs({ max_consumers: 1 }));
    await app.publisher.publish('jobs.run', text(850_000));
    await until(async () => (await app.admin.status()).consumers[0]!.unsettled === 1);

    expect(await oldestAt(app)).toBeNull();
    expect(await isLinked()).toBe(true);
  });

  it('has an unknown age in a work queue, and the health check still answers', async () => {
    const { leaf, isLinked } = await startLeafOfHub();
    const app = await startStuck(leaf, jobs({ retention: 'workqueue' }));
    await app.publisher.publish('jobs.run', text(850_000));
    await until(async () => (await app.admin.status()).consumers[0]!.unsettled === 1);

    expect(await oldestAt(app)).toBeNull();
    expect(await app.app.get(JetStreamHealthIndicator).check('nats')).toMatchObject({ nats: { status: 'up' } });
    expect(await isLinked()).toBe(true);
  });

  it('shows its age in a work queue whose `max_msg_size` keeps the reply small', async () => {
    const { leaf } = await startLeafOfHub();
    const app = await startStuck(leaf, jobs({ retention: 'workqueue', max_msg_size: 700_000 }));
    for (const _ of range(2)) await app.publisher.publish('jobs.run', text(600_000));

    expect(await until(() => oldestAt(app))).toBeInstanceOf(Date);
  });

  itWith('consumerReset')('is found by a reset to a time', async () => {
    const { leaf, isLinked } = await startLeafOfHub();
    const { state, controllers } = flaky();
    state.isBroken = false;
    const { admin, publisher } = await startApp(leaf, { controllers });
    for (const _ of range(3)) await publisher.publish('jobs.a', text(850_000));
    await until(() => state.seen.length === 3);

    expect(await admin.reset('run', { time: new Date(0), dryRun: true })).toMatchObject({ sequence: 1 });
    expect(await isLinked()).toBe(true);
  });

  itWith('durableSourcing')("is counted while it waits in a work queue for an ordered handler's copy", async () => {
    const { hub, leaf, isLinked } = await startLeafOfHub();
    const { controllers } = flaky({ ordered: { key: 'id', partitions: 1 } });
    const { admin, publisher } = await startApp(leaf, { ...jobs({ retention: 'workqueue' }), controllers });
    const [source] = await hub.jsm.consumers.list('JOBS').next();
    await hub.jsm.consumers.pause('JOBS', source!.name, new Date('2100-01-01'));

    await publisher.publish('jobs.a', text(850_000));

    await until(async () => (await admin.status()).consumers[0]!.lag === 1);
    expect(await isLinked()).toBe(true);
  });
});

it('a small message behind a leaf node shows its age in a stream that has reached `max_consumers`', async () => {
  const { leaf } = await startLeafOfHub({ hub: oldestServer() });
  const app = await startStuck(leaf, jobs({ max_consumers: 1 }));
  await app.publisher.publish('jobs.run', text(10));

  expect(await until(() => oldestAt(app))).toBeInstanceOf(Date);
});
