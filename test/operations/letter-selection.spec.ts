import { NonRetryableError } from 'nest-jetstream';
import { changeLetters } from '../../lib/admin/change-all';
import { KeptWhileUsed } from '../../lib/admin/letter-index/kept-while-used';
import { handler, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { gate, sleep, until } from '../support/wait';
import { startFailing } from './letter-groups';
import { brokerOf, failJobs, measure } from './many-letters';

describe.each([
  ['ordinary dead letters', undefined],
  ['parked keys', 3],
])('an abort during a scan of %s', (_, keys) => {
  it.each([
    ['discard', 'without'],
    ['redrive', 'without'],
    ['discard', 'with'],
  ] as const)('ends a %s %s the index', async (verb, index) => {
    const { startOperator } = await failJobs(await startNats(), { count: 200, keys });
    const operator = await startOperator();
    const { admin } = operator;
    if (index === 'with') await admin.groupDeadLetters({ timeLimit: 0 });
    const cost = measure(operator);
    const broker = brokerOf(operator);
    const read = broker.read.bind(broker);
    const abort = new AbortController();
    broker.read = async (...args) => {
      if (cost.requests === 20) {
        abort.abort(new Error('Stop'));
        // The index looks at the signal between slices of time.
        await sleep(250);
      }
      return read(...args);
    };
    const selection = { group: '0'.repeat(16) };

    const changing = changeLetters(admin, (admin as any).assembly, verb, selection, () => {}, abort.signal);

    await expect(changing).rejects.toThrow('Stop');
    expect(cost.requests).toBeLessThan(150);
  });
});

it('`until` leaves out messages that waited before that time, if their key was parked after it', async () => {
  const nats = await startNats();
  let isHeld = false;
  const held = gate();
  const ship = handler('jobs.{key}', { durable: 'ship', ordered: { key: 'key', partitions: 1 } }, async () => {
    if (isHeld) await held.opened;
    throw new NonRetryableError('broken');
  });
  const { admin, publisher } = await startApp(nats, { controllers: [ship] });
  await publisher.publishMany([1, 2, 3].map((data) => ({ subject: 'jobs.anna', data })));
  await until(async () => (await admin.listDeadLetters()).length === 3);
  isHeld = true;
  await admin.redrive({ key: 'anna' });
  const asked = { consumer: 'ship', all: true, until: new Date() };
  expect(await admin.discard({ ...asked, dryRun: true })).toMatchObject({ discarded: 0 });

  held.open();
  await until(async () => (await admin.listDeadLetters()).length === 3);

  expect(await admin.discard(asked)).toMatchObject({ discarded: 0 });
  expect((await admin.groupDeadLetters({ until: asked.until })).groups).toEqual([]);
});

it('a discard spares messages that left the group after the index was read', async () => {
  const { admin, fail, startOperator } = await startFailing();
  await fail('ship.a', ...['old', 'new', 'last'].map((error) => ({ key: 'anna', error })));
  const [behind] = (await admin.groupDeadLetters()).groups;
  const index = (admin as any).index.get();
  const outdated = await index.view(Infinity);
  index.view = async () => outdated;
  const other = (await startOperator()).admin;
  await other.discard({ key: 'anna', reason: 'non-retryable', all: true });
  await other.redrive({ key: 'anna' });
  await until(async () => (await other.listDeadLetters()).length === 2);

  expect(await admin.discard({ group: behind!.id, all: true })).toMatchObject({ discarded: 0 });
});

it('the index does not count the versions that an interrupted discard has skipped', async () => {
  const { startOperator } = await failJobs(await startNats(), { count: 3, keys: 1, versioned: true });
  const operator = await startOperator();
  const { admin } = operator;
  await admin.groupDeadLetters();
  brokerOf(operator).remove = () => Promise.reject(new Error('Cut off'));
  await expect(admin.discard({ key: 'k0', all: true })).rejects.toThrow('Cut off');

  expect(await admin.listDeadLetters()).toHaveLength(2);
  expect(await admin.discard({ key: 'k0', all: true, dryRun: true })).toMatchObject({ discarded: 2 });
});

it('the index is kept while it is used, and dropped after five idle minutes', () => {
  jest.useFakeTimers();
  try {
    const kept = new KeptWhileUsed(() => ({}));
    const first = kept.get();
    for (const use of ['get', 'peek', 'get'] as const) {
      jest.advanceTimersByTime(4 * 60_000);
      expect(kept[use]()).toBe(first);
    }
    jest.advanceTimersByTime(5 * 60_000);
    expect(kept.peek()).toBeUndefined();
  } finally {
    jest.useRealTimers();
  }
});
