import type { JetStreamHandlerOptions } from 'nest-jetstream';
import { startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { startTcpProxy } from '../support/proxy';
import { itWith } from '../support/server-features';
import { gate, range, until } from '../support/wait';
import { copyOf, healthOf, LIMITS, MIB, publishJob, publishJobs, recorder } from './support';

const BOUND = 3 * MIB;
const JOBS = { name: 'JOBS', subjects: ['jobs.>'] };
const bounded = (maxBytes: number): JetStreamHandlerOptions => ({ ordered: { key: 'key', partitions: 4, maxBytes } });

describe.each([
  ['limits', it],
  ['workqueue', itWith('durableSourcing')],
] as const)('on a %s stream', (retention, test) => {
  test('a copy at its limit holds messages back with a warning, and later runs all in order', async () => {
    const nats = await startNats();
    const streams = [{ ...JOBS, retention }];
    const { open, opened } = gate();
    const { controllers, done, numbers, outOfOrder } = recorder(bounded(BOUND), () => opened);
    const app = await startApp(nats, { streams, controllers });

    // The sizes differ, so that a small message would fit where the one before it did not.
    for (const n of range(60)) await publishJob(nats, n, n % 3 === 0 ? 300_000 : 10);

    await until(async () => (await healthOf(app, 1000)).warnings.length > 0);
    expect(await healthOf(app, 1000)).toEqual({
      status: 'up',
      problems: [],
      warnings: [expect.stringContaining(`is at its limit of ${BOUND} bytes`)],
    });
    expect((await copyOf(nats)).state.bytes).toBeLessThanOrEqual(BOUND);
    open();
    await until(() => done.length >= 60);
    expect(numbers()).toEqual(range(60));
    expect(outOfOrder()).toEqual([]);
    expect(app.errors).toEqual([]);
  });
});

itWith('reliableSourcing')('one long job does not stop the other partitions at the limit', async () => {
  const nats = await startNats();
  const { open, opened } = gate();
  const { controllers, done, numbers } = recorder(bounded(BOUND), (n) => n === 0 && opened);
  await startApp(nats, { controllers });

  await publishJob(nats, 0, 0, 'a');
  for (let n = 1; n <= 50; n++) await publishJob(nats, n, 100_000, 'b');

  await until(() => done.length === 50);
  open();
  await until(() => done.length === 51);
  expect(numbers()).toEqual(range(51));
});

it('health names the messages that the origin removed while they were held back', async () => {
  const nats = await startNats();
  const { open, opened } = gate();
  const app = await startApp(nats, { controllers: recorder(bounded(BOUND), () => opened).controllers });
  await publishJobs(nats, 6, 900_000);
  await until(async () => (await copyOf(nats)).state.messages === 3);

  await nats.jsm.streams.purge('JOBS', { seq: 6 });

  expect((await healthOf(app)).problems).toEqual([expect.stringContaining('JOBS removed its sequences 4 to 5')]);
  open();
});

it.each([
  ['16 MiB', 100, 16 * MIB - 1],
  ['less if the server cannot reserve that', 10, 8 * MIB - 1],
  ['none if the server can reserve too little', 2, -1],
])('the default limit is %s', async (_, storage, limit) => {
  const nats = await startNats(LIMITS.server(storage));

  await startApp(nats, { controllers: recorder({ ordered: { key: 'key' } }).controllers });

  expect((await copyOf(nats)).config.max_bytes).toBe(limit);
});

it.each([
  ['2.10.4', false],
  ['2.10.5', true],
  ['2.11.17', false],
  ['2.12.8', false],
])(
  'on nats-server %s, a copy gets a limit only if the server holds messages back safely: %s',
  async (version, isSafe) => {
    const nats = await startNats();
    const proxy = await startTcpProxy(nats.server, () => ({
      up: (chunk, pass) => pass(chunk),
      down: (chunk, pass) =>
        pass(Buffer.from(chunk.toString('latin1').replace(/^(INFO .*?"version":")[^"]+/gm, `$1${version}`), 'latin1')),
    }));

    const { logs } = await startApp(
      { url: `nats://127.0.0.1:${proxy.port}` },
      { controllers: recorder(bounded(BOUND)).controllers },
    );

    expect((await copyOf(nats)).config.max_bytes).toBe(isSafe ? BOUND : -1);
    expect(logs.some((line) => line.includes('has no size limit'))).toBe(!isSafe);
  },
);

it('a later start raises or removes the limit, and never lowers or adds one', async () => {
  const nats = await startNats();
  const restartWith = async (maxBytes: number) => {
    const { app, logs } = await startApp(nats, { controllers: recorder(bounded(maxBytes)).controllers });
    await app.close();
    return [(await copyOf(nats)).config.max_bytes, logs.some((line) => line.includes('is not applied'))];
  };

  expect(await restartWith(MIB)).toEqual([BOUND, false]);
  expect(await restartWith(2 * BOUND)).toEqual([2 * BOUND, false]);
  expect(await restartWith(BOUND)).toEqual([2 * BOUND, true]);
  expect(await restartWith(Infinity)).toEqual([-1, false]);
  expect(await restartWith(BOUND)).toEqual([-1, true]);
});

it.each([
  [{ maxBytes: 64 }, 'a number of bytes from 1048576, or Infinity'],
  [{ maxBytes: 1e15 }, 'cannot reserve `ordered.maxBytes` (1000000000000000). Lower that option'],
  [{ maxBytes: BOUND, copy: false }, 'there is no copy to limit'],
])('the option %j is refused', async (options, message) => {
  const nats = await startNats();
  const start = async () =>
    startApp(nats, { controllers: recorder({ ordered: { key: 'key', ...options } }).controllers });

  await expect(start()).rejects.toThrow(message);
});
