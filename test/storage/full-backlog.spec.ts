import { type JetStreamHandlerOptions, NonRetryableError } from 'nest-jetstream';
import { type App, startApp } from '../support/app';
import { type Nats, startNats } from '../support/nats-server';
import { range, until } from '../support/wait';
import { healthOf, isAccepted, LIMITS, MIB, recorder } from './support';

const BACKLOG = 'njs1-backlog-shop';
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
  const start = (nats: Nats, maxBytes?: number) =>
    startApp(nats, { controllers, shutdownTimeout: '40s', ...(maxBytes && { internalStreams: { maxBytes } }) });
  const expectAllDone = async (count = COUNT) => {
    await until(() => done.length >= count);
    const numbers = done.map(({ n }) => n);
    expect(options.group ? numbers.sort((a, b) => a - b) : numbers).toEqual(range(count));
  };
  return { state, start, expectAllDone };
}

function send({ publisher }: App, numbers = range(COUNT), bytes = 3000) {
  const padding = 'x'.repeat(bytes);
  return publisher.publishMany(numbers.map((n) => ({ subject: 'jobs.a', data: { n, padding }, version: n + 1 })));
}

const untilFull = ({ errors }: App) => until(() => errors.some(({ message }) => /is full|limits/.test(message)));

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
  await until(async () => (await nats.jsm.streams.info(BACKLOG)).state.messages === 0);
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
