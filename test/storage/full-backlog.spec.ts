import { headers } from '@nats-io/transport-node';
import { type JetStreamHandlerOptions, NonRetryableError } from 'nest-jetstream';
import { corrupt, idToDiscard, named, stored } from '../records/support';
import { type App, startApp } from '../support/app';
import { type Nats, startNats } from '../support/nats-server';
import { type Command, startProxy } from '../support/proxy';
import { range, until } from '../support/wait';
import { healthOf, isAccepted, LIMITS, MIB, recorder } from './support';

const BACKLOG = 'njs1-backlog-shop';
const ENTRIES = '_NJS1.backlog.shop.letter.';
const PARTS = '_NJS1.backlog.shop.part.';
const SMALL = 64 * 1024;
/** So many jobs of the default size are twice what a small backlog stream takes. */
const COUNT = 40;
const ordered = { key: 'key', partitions: 1 };
const retry = { attempts: 1000, backoff: ['200ms' as const] };
const KINDS: [string, JetStreamHandlerOptions][] = [
  ['ordered', { ordered }],
  ['versioned', { ordered: { ...ordered, versioned: true } }],
  ['group', { group: { ...ordered, concurrency: 1 } }],
];

/** A handler that throws `state.error` while that is set. A shutdown that waits for its timeout fails the test. */
function failing(options: JetStreamHandlerOptions, error: Error | undefined = new Error('failed')) {
  const state: { error: Error | undefined } = { error };
  const { controllers, done } = recorder({ retry, ...options }, () => state.error && Promise.reject(state.error));
  const start = (nats: Pick<Nats, 'url'>, maxBytes?: number, shutdownTimeout = 40_000) =>
    startApp(nats, { controllers, shutdownTimeout, ...(maxBytes && { internalStreams: { maxBytes } }) });
  const expectAllDone = async (count = COUNT) => {
    await until(() => done.length >= count);
    const numbers = done.map(({ n }) => n);
    expect(options.group ? numbers.sort((a, b) => a - b) : numbers).toEqual(range(count));
  };
  return { state, done, start, expectAllDone };
}

function send({ publisher }: App, numbers = range(COUNT), bytes = 3000) {
  const padding = 'x'.repeat(bytes);
  return publisher.publishMany(numbers.map((n) => ({ subject: 'jobs.a', data: { n, padding }, version: n + 1 })));
}

const untilFull = ({ errors }: App) => until(() => errors.some(({ message }) => /is full|limits/.test(message)));
const untilEmpty = ({ jsm }: Nats) => until(async () => (await jsm.streams.info(BACKLOG)).state.messages === 0);

async function close({ app }: App) {
  let isClosed = false;
  void app.close().then(() => (isClosed = true));
  await until(() => isClosed);
}

describe.each(KINDS)('with a full backlog stream, a handler that is %s', (_, options) => {
  it('makes room by running its backlog', async () => {
    const { state, start, expectAllDone } = failing(options);
    const app = await start(await startNats(), SMALL);
    await send(app);
    await untilFull(app);

    state.error = undefined;

    await expectAllDone();
  });

  it('stops without waiting for room, and the next worker runs every message', async () => {
    const nats = await startNats();
    const { state, start, expectAllDone } = failing(options);
    const first = await start(nats, SMALL);
    await send(first);
    await untilFull(first);

    await close(first);
    state.error = undefined;
    await start(nats, SMALL);

    await expectAllDone();
  });
});

it('a group runs the part of its waiting messages that fits, to make room for the rest', async () => {
  const { state, start, expectAllDone } = failing({ group: { ...ordered, rateLimit: { max: 10, per: '1s' } } });
  state.error = undefined;
  const app = await start(await startNats(), SMALL);

  await send(app);

  await untilFull(app);
  await expectAllDone();
});

it('a key whose backlog has filled the stream runs when its missing version arrives', async () => {
  const { state, start, expectAllDone } = failing({ ordered: { ...ordered, versioned: true } });
  state.error = undefined;
  const app = await start(await startNats(), SMALL);
  await send(app, range(COUNT).slice(1));
  await untilFull(app);

  await send(app, [0]);

  await expectAllDone();
});

it.each(['a redrive', 'a higher limit'])(
  'health names a stream that a parked key has filled, until %s',
  async (fix) => {
    const nats = await startNats();
    const { state, start, expectAllDone } = failing({ ordered }, new NonRetryableError('failed'));
    const app = await start(nats, SMALL);
    await send(app);
    await until(async () => (await healthOf(app, 500)).problems.join().includes(`the stream ${BACKLOG} is full`));
    state.error = undefined;

    if (fix === 'a higher limit') {
      await nats.jsm.streams.update(BACKLOG, { max_bytes: MIB });
      await until(async () => (await app.admin.status()).deadLetters === COUNT);
    }
    await app.admin.redrive({ consumer: 'work' });

    await expectAllDone();
    expect((await healthOf(app)).problems).toEqual([]);
  },
);

it('a large message that did not fit leaves none of its parts in the stream', async () => {
  const nats = await startNats();
  const { state, start, expectAllDone } = failing({ ordered, maxAckPending: 8 });
  const app = await start(nats, 0.75 * MIB);
  await send(app, range(2), 1_000_000);
  await untilFull(app);

  state.error = undefined;

  await expectAllDone(2);
  await untilEmpty(nats);
});

it('a worker that hands a large message back leaves its parts, which the next worker may be using', async () => {
  const nats = await startNats();
  const { state, start, expectAllDone } = failing({ ordered, maxAckPending: 8 });
  const first = await start(nats, 0.75 * MIB);
  await send(first, range(2), 1_000_000);
  await untilFull(first);
  const part = await stored(nats, BACKLOG, `${PARTS}>`);

  await close(first);

  expect((await nats.jsm.streams.getMessage(BACKLOG, { last_by_subj: part.subject }))?.seq).toBe(part.seq);
  state.error = undefined;
  await start(nats, 0.75 * MIB);
  await expectAllDone(2);
  await untilEmpty(nats);
});

it('the next worker removes the parts of a large message that it runs without storing it', async () => {
  const nats = await startNats();
  const options = { ordered, maxAckPending: 8, ackWait: '1s' } as const;
  let hangs = false;
  const { controllers } = recorder({ retry, ...options }, () => {
    if (first.errors.length > 0) return new Promise(() => (hangs = true));
    throw new Error('failed');
  });
  const first = await startApp(nats, { controllers, shutdownTimeout: 1, internalStreams: { maxBytes: 0.75 * MIB } });
  await send(first, range(2), 1_000_000);
  await until(() => hangs);
  await close(first);
  await stored(nats, BACKLOG, `${PARTS}>`);
  const { state, start, expectAllDone } = failing(options);
  state.error = undefined;

  await start(nats, 0.75 * MIB);

  await expectAllDone(2);
  await untilEmpty(nats);
});

it('a write that reaches a full backlog late leaves no entry of a message that has run', async () => {
  const nats = await startNats();
  const proxy = await startProxy(nats.server);
  const { state, done, start, expectAllDone } = failing({ ordered });
  const app = await start(proxy, SMALL);
  await send(app);
  await untilFull(app);
  const writes: Command[] = [];
  proxy.drops = (command) => command.subject.startsWith(ENTRIES) && writes.push(command) === 1;
  const late = await until(() => writes[0]);
  state.error = undefined;
  // The worker either goes on trying although it is refused, or it gives up and runs the message.
  await until(() => writes.length > 3 || done.length === COUNT);

  await nats.jsm.streams.update(BACKLOG, { max_bytes: MIB });
  const payload = Buffer.from(late.body.slice(late.body.indexOf('\r\n\r\n') + 4), 'latin1');
  const onlyIfFirst = headers();
  onlyIfFirst.set('Nats-Expected-Last-Subject-Sequence', '0');
  await nats.nc.request(late.subject, payload, { headers: onlyIfFirst, timeout: 20_000 });

  await expectAllDone();
  await untilEmpty(nats);
});

it('a message is not lost if its backlog entry is corrupt, and there is no room to write it again', async () => {
  const nats = await startNats();
  const proxy = await startProxy(nats.server);
  const { state, start, expectAllDone } = failing({ ordered, ackWait: '1s' });
  // With no ack, the message is both in the backlog and delivered to the next worker.
  proxy.drops = ({ subject, body }) => subject.startsWith('$JS.ACK.') && body.startsWith('+ACK');
  const first = await start(proxy, SMALL, 100);
  await send(first);
  await stored(nats, BACKLOG, `${ENTRIES}>`);
  await close(first);
  const entry = await corrupt(nats, BACKLOG, `${ENTRIES}>`, '{}');
  const { bytes } = (await nats.jsm.streams.info(BACKLOG)).state;
  const ballast = await nats.js.publish(`${PARTS}ballast`, new Uint8Array(SMALL - bytes - 1000));
  state.error = undefined;

  const next = await start(nats, SMALL);
  const report = await named(next, BACKLOG, entry);
  await until(async () => (await next.admin.status()).consumers[0]!.ordered!.parkedKeys.length > 0);
  await nats.jsm.streams.deleteMessage(BACKLOG, ballast.seq);
  await stored(nats, BACKLOG, `${ENTRIES}>`, ballast.seq);
  await next.admin.discard({ ids: [idToDiscard(report)] });
  await next.admin.redrive({ consumer: 'work' });

  await expectAllDone();
});

it.each(KINDS)('on a full account, a handler that is %s stops without waiting, and loses nothing', async (_, kind) => {
  const nats = await startNats(LIMITS.account(4));
  const direct = kind.group
    ? { group: { ...kind.group, copy: false } }
    : { ordered: { ...ordered, ...kind.ordered, copy: false } };
  const { state, start, expectAllDone } = failing(direct);
  const publisher = await startApp(nats);
  await close(await start(nats));
  await send(publisher, range(COUNT), 50_000);
  await nats.jsm.streams.add({ name: 'LOGS', subjects: ['logs.>'] });
  while (await isAccepted(nats.js.publish('logs.a', 'x'.repeat(50_000))));
  const first = await start(nats);
  await untilFull(first);

  await close(first);
  state.error = undefined;
  await nats.jsm.streams.delete('LOGS');
  await start(nats);

  await expectAllDone();
});
