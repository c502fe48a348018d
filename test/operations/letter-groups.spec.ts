import type { DeadLetterFilter, JetStreamAdmin } from 'nest-jetstream';
import { LetterIndex } from '../../lib/admin/letter-index/letter-index';
import { startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { range, until } from '../support/wait';
import { DEAD, startFailing, summary } from './letter-groups';
import { brokerOf, failJobs, measure } from './many-letters';

const large = { error: 'Too large: 5000 bytes', padding: 'x'.repeat(3500) };

async function startMixed() {
  const shop = await startFailing('max_payload: 4096');
  await shop.fail('pay.a', 'Card ch_3NxYz2Lkd declined', 'Card ch_9QpLm4Xzz declined', 'Card ch_1AbCd7Efg expired');
  await shop.fail('pay.b', 'Card ch_77GhIj0Kl declined', large);
  await shop.fail('mail.a', 'Card ch_3NxYz2Lkd declined');
  for (const key of ['anna', 'bert'])
    await shop.fail('ship.a', { key, error: `No address for ${key}` }, { key, error: 'next' });
  await shop.fail('ship.b', { key: 'anna', error: 'last' });
  return shop;
}

/** Returns the ids of all pages. A time limit of 0 ends each call as early as possible. */
async function browseAll(admin: JetStreamAdmin, filter: DeadLetterFilter, timeLimit: number) {
  const ids: string[] = [];
  for (let after: string | null | undefined; after !== null;) {
    const page = await (admin as any).browseDeadLetters({ ...filter, after, limit: 2 }, timeLimit);
    ids.push(...page.letters.map(({ id }: { id: string }) => id));
    after = page.next;
  }
  return ids;
}

it('groups by handler, reason and error, whatever the ids and keys in it', async () => {
  const { admin } = await startMixed();

  expect(await summary(admin)).toEqual([
    '3 pay non-retryable: Card ch_… declined',
    '3 ship parked: The key … is parked: No address for …',
    '2 ship non-retryable: No address for …',
    '1 pay non-retryable: Card ch_… expired',
    '1 pay non-retryable: Too large: … bytes',
    '1 mail non-retryable: Card ch_… declined',
  ]);
  const { groups, ...rest } = await admin.groupDeadLetters();
  const letters = await admin.listDeadLetters({ group: groups[0]!.id });
  expect(rest).toEqual({ ungrouped: 0, unread: 0 });
  expect(groups[0]).toMatchObject({
    error: { name: 'NonRetryableError', message: 'Card ch_3NxYz2Lkd declined' },
    firstAt: letters[0]!.failedAt,
    lastAt: letters[2]!.failedAt,
  });
});

it.each([
  ['all', undefined],
  ['only some', 1000],
  ['none', 0],
])(
  'lists, groups, pages and counts the same dead letters for each filter, if %s fit in the index',
  async (_, bytes) => {
    const { admin, startOperator } = await startMixed();
    const cold = (await startOperator()).admin;
    const { index, assembly } = admin as any;
    index.create = () => new LetterIndex(assembly, bytes);
    const all = await admin.listDeadLetters();
    const filters: DeadLetterFilter[] = [
      ...(await admin.groupDeadLetters()).groups.map(({ id }) => ({ group: id })),
      ...['pay', 'ship'].flatMap((consumer) => [
        { consumer },
        { consumer, subject: 'jobs.*.b' },
        { consumer, reason: 'parked' as const },
        { consumer, since: all[1]!.failedAt, until: all.at(-2)!.failedAt },
      ]),
      { key: 'anna' },
    ];

    expect(await browseAll(admin, {}, 0)).toEqual(all.map(({ id }) => id));
    for (const filter of filters) {
      const ids = (await cold.listDeadLetters(filter)).map(({ id }) => id);
      const { groups } = await admin.groupDeadLetters(filter);
      const dryRun = { ...filter, dryRun: true };
      expect(groups.reduce((sum, { count }) => sum + count, 0)).toBe(ids.length);
      expect([await browseAll(admin, filter, 0), await browseAll(admin, filter, 60_000)]).toEqual([ids, ids]);
      for (const each of [admin, cold])
        expect((await each.discard({ ...dryRun, all: true })).discarded).toBe(ids.length);
      expect(await admin.redrive(dryRun)).toEqual(await cold.redrive(dryRun));
    }
  },
);

it('counts in the status what the list has: a large dead letter once, and those of parked keys', async () => {
  const { admin } = await startMixed();
  const counts = async () => {
    const { deadLetters, consumers } = await admin.status();
    return [deadLetters, ...consumers.map((each) => `${each.consumer} ${each.deadLetters}`)];
  };

  expect(await counts()).toEqual([11, 'mail 1', 'pay 5', 'ship 5']);
  await admin.discard({ consumer: 'pay', subject: 'jobs.pay.b', all: true });
  await admin.discard({ key: 'bert', all: true });
  expect(await counts()).toEqual([7, 'mail 1', 'pay 3', 'ship 3']);
});

it('does not count the messages of a key that was freed, and waits for a worker', async () => {
  const { startOperator } = await failJobs(await startNats(), { count: 300, keys: 150 });
  const { admin } = await startOperator();
  expect((await admin.status()).deadLetters).toBe(300);
  await admin.groupDeadLetters();

  expect(await admin.redrive({ key: 'k7' })).toEqual({ redriven: 2, missing: [] });

  expect((await admin.status()).deadLetters).toBe(298);
  expect(await admin.groupDeadLetters()).toMatchObject({ groups: [{ count: 149 }, { count: 149 }], ungrouped: 0 });
});

it.each(['the same', 'another'])('redrives and discards only that group, in %s process', async (which) => {
  const { admin, state, startOperator } = await startMixed();
  const [declined, behind, , expired] = (await admin.groupDeadLetters()).groups.map(({ id }) => id);
  const operator = which === 'another' ? (await startOperator()).admin : admin;
  state.isMended = true;

  expect(await operator.redrive({ group: declined })).toEqual({ redriven: 3, missing: [] });
  expect(await operator.discard({ group: expired, all: true })).toEqual({ discarded: 1, missing: [] });
  expect(await operator.redrive({ group: behind })).toEqual({ redriven: 5, missing: [] });
  expect(await operator.redrive({ group: declined })).toEqual({ redriven: 0, missing: [declined] });

  await until(() => state.done.length === 8);
  expect(await summary(admin)).toEqual([
    '1 pay non-retryable: Too large: … bytes',
    '1 mail non-retryable: Card ch_… declined',
  ]);
});

it('refuses a malformed group', async () => {
  const { admin } = await startFailing();

  await expect(admin.redrive({ group: '' })).rejects.toThrow(/`group` must be a group's id/);
  await expect(admin.groupDeadLetters({ group: 'declined' })).rejects.toThrow(/`group` must be a group's id/);
  await expect(admin.discard({ all: true })).rejects.toThrow(/Give `consumer`/);
});

it('counts a corrupt dead letter as ungrouped, and does not discard it with a group', async () => {
  const { admin, nats, fail } = await startFailing('max_payload: 4096');
  await fail('pay.a', large, large);
  await nats.jsm.streams.deleteMessage(DEAD, 1);
  await nats.js.publish('_NJS1.dead.shop.letter.pay.junk', 'hello');
  const counted = await admin.redrive({ consumer: 'pay', dryRun: true });

  const { groups, ungrouped } = await admin.groupDeadLetters();

  expect([groups[0]!.count, ungrouped, (await admin.status()).deadLetters, counted.redriven]).toEqual([1, 2, 3, 1]);
  expect(await admin.discard({ group: groups[0]!.id, all: true })).toMatchObject({ discarded: 1 });
});

it('lists the 500 largest groups, and counts the rest', async () => {
  const { admin, fail } = await startFailing();
  const word = (n: number) => [...String(n)].map((digit) => 'ghijklmnop'[Number(digit)]).join('');
  await fail('pay.a', ...range(503).map(word), word(502));

  const { groups, ungrouped } = await admin.groupDeadLetters();

  expect([groups.length, groups[0]!.count, ungrouped]).toEqual([500, 2, 3]);
});

describe.each([
  ['ordinary dead letters', undefined],
  ['parked keys', 3],
])('among many %s', (_, keys) => {
  const count = 300;
  const total = async (admin: JetStreamAdmin, query = {}) =>
    (await admin.groupDeadLetters(query)).groups.reduce((sum, group) => sum + group.count, 0);

  it('calls with a time limit continue each other, and later calls read almost nothing', async () => {
    const operator = await (await failJobs(await startNats(), { count, keys })).startOperator();
    const { admin } = operator;
    expect((await admin.groupDeadLetters({ timeLimit: 0 })).unread).toBeGreaterThan(0);
    const totals = await Promise.all([total(admin), total(admin, { timeLimit: 0 }), total(admin)]);
    expect([totals[0], totals[2]]).toEqual([count, count]);

    const cost = measure(operator);
    expect(await total(admin, { subject: 'jobs.*' })).toBe(count);
    expect(await admin.redrive({ consumer: 'run', dryRun: true })).toMatchObject({ redriven: count });
    expect(await browseAll(admin, { subject: 'jobs.none' }, 60_000)).toEqual([]);
    expect(cost.requests).toBeLessThan(30);
  });

  it.each(['lists', 'does not list'])('removals and purges are noticed if the server %s them', async (lists) => {
    const nats = await startNats();
    const { stream, startOperator } = await failJobs(nats, { count, keys });
    const operator = await startOperator();
    if (lists !== 'lists') brokerOf(operator).gaps = async () => undefined;
    await total(operator.admin);
    const cost = measure(operator);

    for (const entry of [100, 200, count]) await nats.jsm.streams.deleteMessage(stream, entry);
    expect(await total(operator.admin)).toBe(count - 3);
    expect(cost.requests < 30).toBe(lists === 'lists');
    await nats.jsm.streams.purge(stream, { seq: 51 });
    expect(await total(operator.admin)).toBe(count - 53);
    await nats.jsm.streams.purge(stream);
    expect(await total(operator.admin)).toBe(0);
  });
});

it('notices expiry and a recreated stream, and never acts on the dead letter that took an old place', async () => {
  const { admin, nats, fail } = await startFailing();
  await fail('pay.a', 'old', 'old');
  const [old] = (await admin.groupDeadLetters()).groups;
  const { config } = await nats.jsm.streams.info(DEAD);
  await nats.jsm.streams.delete(DEAD);
  await nats.jsm.streams.add(config);
  await fail('pay.a', 'new', 'new');

  expect(await admin.discard({ group: old!.id, all: true })).toEqual({ discarded: 0, missing: [old!.id] });
  expect(await summary(admin)).toEqual(['2 pay non-retryable: new']);

  await nats.jsm.streams.update(DEAD, { max_age: 1e8, duplicate_window: 1e8 });
  await until(async () => (await summary(admin)).length === 0);
});

describe('a NATS user who may not ask for the state of the backlog stream', () => {
  async function start() {
    const permissions = { publish: { deny: ['$JS.API.STREAM.INFO.njs1-backlog-shop'] } };
    const users = [
      { user: 'full', password: 'full' },
      { user: 'less', password: 'less', permissions },
    ];
    const shop = await startFailing(`no_auth_user: full\nauthorization { users: ${JSON.stringify(users)} }`);
    return {
      ...shop,
      operator: await startApp(shop.nats, { streams: [], connection: { user: 'less', pass: 'less' } }),
    };
  }

  it('has the index while no key is blocked', async () => {
    const { fail, operator } = await start();
    await fail('pay.a', ...range(50).map(String));
    await operator.admin.groupDeadLetters();
    const cost = measure(operator);

    expect(await summary(operator.admin)).toEqual(['50 pay non-retryable: …']);
    expect(cost.requests).toBeLessThan(5);
  });

  it('still gets all groups, and the whole count', async () => {
    const { fail, operator } = await start();
    await fail('pay.a', 'broken');
    await fail('ship.a', { key: 'anna', error: 'broken' });

    expect(await summary(operator.admin)).toHaveLength(2);
    expect(await operator.admin.status()).toMatchObject({ deadLetters: 2, problems: [] });
  });
});
