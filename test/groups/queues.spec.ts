// The queues of one partition on a store in memory, for the moments and sizes that a real server cannot be made to give.
import { ACK, type Outcome } from '../../lib/core/delivery/delivery';
import { type GroupPolicy, GroupQueues } from '../../lib/features/groups/group-queues';
import { Turns } from '../../lib/features/groups/turns';
import type { PartitionJob } from '../../lib/features/ordering/job-runner';
import type { QueueParts } from '../../lib/features/ordering/partition-queues';
import { FairLimit } from '../../lib/util/fair-limit';
import { ReadGate } from '../../lib/util/read-gate';
import { onCleanup } from '../support/cleanup';
import { gate, range, sorted } from '../support/wait';

const KEY_LIMIT = 100;
const RECORD = { revision: 1, state: 'waiting' };
const FAILURE: Outcome = { kind: 'retry', delay: 60_000, error: new Error('failed') };
const settle = () => new Promise(setImmediate);

/** One group, whose jobs are numbers. `backlog` has those that an earlier owner stored. */
function partition({ backlog, ...policy }: Partial<GroupPolicy> & { backlog?: number[] } = {}) {
  const [runs, acks, errors] = [[] as number[], [] as number[], [] as unknown[]];
  const timers = new Map<() => void, number>();
  const server = {
    entries: (backlog ?? []).map((order, at) => ({ order, entry: at + 1 })),
    last: backlog?.length ?? 0,
  };
  const world = { now: 0, drift: 0, outcome: ACK, unblocked: Promise.resolve() };
  const read = (found?: object) => Promise.resolve(found && { ...found, size: 1 });
  const limit = () => new FairLimit(KEY_LIMIT).join();
  const keys = { retry: limit(), gap: limit(), parked: limit() };
  const ports = {
    clock: {
      now: () => (world.now += world.drift),
      after: (millis: number, call: () => void) => (timers.set(call, world.now + millis), () => timers.delete(call)),
    },
    limits: { keys, reads: new ReadGate(() => 1, new FairLimit(2 ** 20)) },
    store: {
      blockedKeysAfter: () => Promise.resolve({ found: backlog ? [['a', RECORD]] : [], hasMore: false }),
      block: () => Promise.resolve(RECORD),
      unblock: () => world.unblocked,
      append: (_: string, { order }: PartitionJob) => {
        const stored = server.entries.find((each) => each.order === order);
        if (!stored) server.entries.push({ order, entry: ++server.last });
        return Promise.resolve(stored?.entry ?? server.last);
      },
      after: (_: string, after: number) => read(server.entries.find(({ entry }) => entry > after)),
      find: (_: string, order: number) => read(server.entries.find((each) => each.order === order)),
      lastEntry: () => Promise.resolve(server.entries.at(-1)?.entry ?? 0),
      remove: (job: PartitionJob) => void (server.entries = server.entries.filter(({ entry }) => entry !== job.entry)),
    },
    attempt: (key: string, job: PartitionJob) => {
      job.run = { states: [] } as never;
      const run = () => (runs.push(job.order), Promise.resolve(world.outcome));
      return policy.rate ? queues.groupOf(key).charge(job.run, run) : run();
    },
    ack: ({ order }: PartitionJob) => Promise.resolve(void acks.push(order)),
    sendAck: () => false,
    forgetAttempt() {},
    handBack() {},
    report() {},
    mayPull() {},
  };
  const parts = { ports, isPaused: () => Promise.resolve(false), failed: (error: unknown) => errors.push(error) };
  const rates = { read: () => Promise.resolve([]), write: () => Promise.resolve(), sweep: () => Promise.resolve() };
  const queues = new GroupQueues(
    parts as unknown as QueueParts,
    { turns: new Turns(4), concurrency: 4, rate: undefined, ...policy },
    rates,
  );
  onCleanup(() => queues.stop());
  const deliver = (...orders: number[]) => {
    for (const order of orders) queues.add('a', { order, size: 1 } as PartitionJob);
    return settle();
  };
  /** Fires the timers that are due, and those that are due within `early`. */
  const advanceTo = (time: number, early = 0) => {
    world.now = time;
    for (const [call, at] of [...timers]) if (at <= time + early && timers.delete(call)) call();
    return settle();
  };
  return { queues, keys, server, world, runs, acks, errors, deliver, advanceTo };
}

describe('after a crash', () => {
  it('a message that is both in the backlog and delivered again runs once', async () => {
    const { queues, deliver, runs, acks, server, errors } = partition({ backlog: [1, 2, 3] });
    await queues.open();
    await settle();

    await deliver(2, 4);
    await deliver(3, 5);
    expect(runs).toEqual([4, 5]);
    queues.resume();
    await settle();

    expect([sorted(runs), sorted(acks), server.entries, errors]).toEqual([[1, 2, 3, 4, 5], [2, 3, 4, 5], [], []]);
  });

  it('a message that arrives while its empty backlog is removed does not block the process', async () => {
    const turns = new Turns(4);
    const { queues, deliver, world, runs } = partition({ backlog: [], turns });
    // A loop of promises would keep the test's timeout from firing.
    const offer = turns.offer.bind(turns);
    let offers = 0;
    turns.offer = (group) => (++offers === 1000 ? void queues.stop() : offer(group));
    const unblocking = gate();
    world.unblocked = unblocking.opened;
    await queues.open();
    await settle();

    await deliver(1);
    unblocking.open();
    await settle();
    queues.resume();
    await settle();

    expect(runs).toEqual([1]);
    expect(offers).toBeLessThan(1000);
  });
});

it.each(range(6))('a rate limit that opens between two readings of the clock wakes its group (%i)', async (reading) => {
  const { queues, deliver, advanceTo, world, runs } = partition({ rate: { max: 1, per: 1000 } });
  await queues.open();
  queues.resume();
  await deliver(1, 2);
  for (const time of [250, 500, 750]) await advanceTo(time);
  expect(runs).toEqual([1]);

  // Node can fire a timer up to a millisecond early.
  world.drift = 0.1;
  await advanceTo(1000 - 0.05 - reading * world.drift, 1);
  await advanceTo(1100);

  expect(runs).toEqual([1, 2]);
});

describe('the limit on waiting keys', () => {
  async function failing(count: number) {
    const started = partition();
    started.world.outcome = FAILURE;
    await started.queues.open();
    started.queues.resume();
    for (const order of range(count)) await started.deliver(order);
    return started;
  }

  it('stops a failing group at half of the limit, and its other messages run after the retries', async () => {
    const { queues, keys, world, runs, server, advanceTo } = await failing(400);
    // The backlog counts as one key, and four retries as another.
    const tried = (KEY_LIMIT / 2 - 1) * 4;
    expect([new Set(runs).size, queues.isFull()]).toEqual([tried, false]);
    for (const time of [250, 500]) await advanceTo(time);
    expect(server.entries).toHaveLength(400);

    world.outcome = ACK;
    await advanceTo(61_000);

    expect([new Set(runs).size, server.entries, keys.retry.used()]).toEqual([400, [], 0]);
  });

  it('lets a stopped group continue at the next heartbeat, once others have freed the room', async () => {
    const { queues, keys, world, deliver, runs } = await failing(1);
    keys.retry.add(KEY_LIMIT);
    world.outcome = ACK;
    await deliver(7);
    expect([runs.includes(7), queues.isFull()]).toEqual([false, true]);

    keys.retry.add(-KEY_LIMIT);
    queues.check();
    await settle();

    expect([runs.includes(7), queues.isFull()]).toEqual([true, false]);
  });
});

it('a backlog whose stream was recreated restarts the partition, rather than skip its new entries', async () => {
  const { queues, server, world, deliver, errors } = partition({ backlog: [1, 2, 3] });
  world.outcome = FAILURE;
  await queues.open();
  queues.resume();
  await settle();
  Object.assign(server, { entries: [], last: 0 });

  await deliver(4);

  expect(errors).toMatchObject([{ message: expect.stringContaining('was recreated') }]);
});
