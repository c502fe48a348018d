import type { KeyQueuePolicy } from '../../lib/features/ordering/keys/key-queue-ports';
import { range, sorted } from '../support/wait';
import { type HistoryEntry, limitsInUse, PartitionSimulation, type Scenario } from './partition-simulation';
import { fc } from './property';

const KEYS = ['a', 'b', 'c', 'd'];
const pause = fc.constantFrom(0, 0, 1, 5, 20, 150);
const room = fc.constantFrom(1, 1, 2, 100);
const plainMessages = fc.array(fc.record({ key: fc.constantFrom(...KEYS), pause }), {
  maxLength: 30,
  size: 'max',
});

/** Generates versions 1 to 6 of three keys in any order. Some are repeated, and with `gaps` some are left out. */
function versionedMessages(gaps: boolean) {
  const all = ['a', 'b', 'c'].flatMap((key) => range(6).map((n) => ({ key, version: n + 1 })));
  return fc
    .tuple(fc.subarray(all, { minLength: gaps ? 9 : all.length }), fc.subarray(all, { maxLength: 5 }))
    .chain(([once, again]) => {
      const length = once.length + again.length;
      return fc.tuple(
        fc.shuffledSubarray([...once, ...again], { minLength: length }),
        fc.array(pause, { minLength: length, maxLength: length }),
      );
    })
    .map(([messages, pauses]) => messages.map((message, n) => ({ ...message, pause: pauses[n]! })));
}

function scenarios(
  messages: fc.Arbitrary<Scenario['messages']>,
  policy: Omit<KeyQueuePolicy, 'maxHeld' | 'maxHeldByAll'>,
): fc.Arbitrary<Scenario> {
  const ending = fc.record({ after: fc.nat(150), how: fc.constantFrom('crash', 'crash', 'stop') });
  return fc.record({
    seed: fc.nat(),
    messages,
    policy: fc.tuple(fc.nat(3), fc.nat(8)).map(([maxHeld, maxHeldByAll]) => ({ ...policy, maxHeld, maxHeldByAll })),
    room: fc.record({ keys: room, held: room, reads: room }),
    fullPercent: fc.constantFrom(0, 40),
    retryPercent: fc.constantFrom(0, 30),
    exhaustPercent: fc.constantFrom(0, 20),
    endings: fc.array(ending, { maxLength: 4 }),
  });
}

/** Returns the jobs that the key finished, in order. Throws at the first start that breaks the guarantee. */
function finishedBy(key: string, history: HistoryEntry[]) {
  const finished = new Set<number>();
  let last: { order: number; isRunning: boolean; mayRun: boolean } | undefined;
  let isParked = false;
  for (const { what, order = 0 } of history.filter((each) => (each.key ?? key) === key)) {
    if (what === 'parked' || what === 'redriven') isParked = what === 'parked';
    if (what === 'done') finished.add(order);
    if (last && (what === 'done' || what === 'retried' || what === 'crash'))
      Object.assign(last, { isRunning: false, mayRun: what !== 'done' });
    if (what !== 'started') continue;
    const violation =
      (isParked && 'while the key was parked') ||
      (last?.isRunning && `while ${last.order} ran`) ||
      (last && order < last.order && `after ${last.order}`) ||
      (last && order > last.order && !finished.has(last.order) && `before ${last.order} had finished`) ||
      (last?.order === order && !last.mayRun && 'again with no crash');
    if (violation) throw new Error(`${key}: ${order} started ${violation}`);
    last = { order, isRunning: true, mayRun: false };
  }
  return [...finished];
}

function sentTo(key: string, { messages }: Scenario) {
  const orders = messages.flatMap((message, n) => (message.key === key ? (message.version ?? n + 1) : []));
  return sorted([...new Set(orders)]);
}

/** Plays each scenario to its end, and checks that no limit was exceeded and no message or record is left. */
function forAll(all: fc.Arbitrary<Scenario>, check: (history: HistoryEntry[], scenario: Scenario) => void) {
  const property = fc.asyncProperty(all, async (scenario) => {
    const { history, problems, unacked, blockedKeys, backlog, owner } = await new PartitionSimulation(scenario).play();

    check(history, scenario);
    expect([...problems]).toEqual([]);
    expect([...unacked.values(), ...blockedKeys, ...backlog]).toEqual([]);
    expect([owner.queues.size, limitsInUse(owner)]).toEqual([0, false]);
  });
  return fc.assert(property, { numRuns: 100, endOnFailure: true });
}

function expectAllRan(history: HistoryEntry[], scenario: Scenario) {
  for (const key of KEYS) expect(finishedBy(key, history)).toEqual(sentTo(key, scenario));
}

describe('through retries, moves to the backlog, a lack of room, redrives, handovers and crashes', () => {
  it.each(['park', 'skip'] as const)(
    "with onExhausted '%s', a key runs every job, one at a time and in order, and only a crash repeats one",
    (onExhausted) => forAll(scenarios(plainMessages, { onExhausted, versioned: undefined }), expectAllRan),
  );

  describe.each(['park', 'skip'] as const)("with onGap '%s'", (onGap) => {
    const policy = (gapTimeout: number, onExhausted: 'park' | 'skip' = 'skip') => ({
      onExhausted,
      versioned: { first: 1, gapTimeout, onGap },
    });

    it('shuffled and repeated versions all run in order, and no gap is reported', () =>
      forAll(scenarios(versionedMessages(false), policy(10_000)), (history, scenario) => {
        expectAllRan(history, scenario);
        expect(history.filter(({ what }) => what === 'gap')).toEqual([]);
      }));

    it('versions that never arrive are reported, and all others run in order', () =>
      forAll(scenarios(versionedMessages(true), policy(100_000)), (history, scenario) => {
        expectAllRan(history, scenario);
        for (const key of KEYS) {
          const hasGap = sentTo(key, scenario).some((version, n) => version !== n + 1);
          const had = (what: string) => history.some((each) => each.what === what && each.key === key);
          expect([had('gap'), had('parked')]).toEqual([hasGap, hasGap && onGap === 'park']);
        }
      }));

    const late = fc.oneof(
      scenarios(versionedMessages(true), policy(60, 'park')),
      scenarios(versionedMessages(true), policy(60, 'skip')),
    );

    function expectOnlyLateLeftOut(history: HistoryEntry[], scenario: Scenario) {
      const givesUp = ({ what }: HistoryEntry) => what === 'redriven' || (what === 'gap' && onGap === 'skip');
      for (const key of KEYS) {
        const finished = finishedBy(key, history);
        const own = history.filter((each) => each.key === key);
        const inTime = own.some(givesUp) ? own.slice(0, own.findIndex(givesUp)) : own;
        expect(inTime.filter(({ what, order }) => what === 'arrived' && !finished.includes(order!))).toEqual([]);
        expect(finished.at(-1)).toBe(sentTo(key, scenario).at(-1));
      }
    }

    it('a version is left out only if it arrived after its gap was skipped', () =>
      forAll(
        late.map((scenario) => ({ ...scenario, endings: [] })),
        expectOnlyLateLeftOut,
      ));

    it('a gap that was skipped stays skipped for the next owner', () => forAll(late, expectOnlyLateLeftOut));
  });
});

it('runs other keys while one waits for a retry', async () => {
  const messages = range(30).map((n) => ({ key: KEYS[n % 3]!, pause: 0 }));
  const policy = { onExhausted: 'park', versioned: undefined, maxHeld: 2, maxHeldByAll: 100 } as const;
  const scenario = {
    seed: 1,
    policy,
    room: { keys: 100, held: 100, reads: 100 },
    messages,
    fullPercent: 0,
    retryPercent: 30,
    exhaustPercent: 0,
    endings: [],
  };

  const { history } = await new PartitionSimulation(scenario).play();

  const runs = history.filter(({ what }) => what === 'started' || what === 'retried');
  const overtaken = runs.filter(({ what, key }, n) => what === 'retried' && runs[n + 1]!.key !== key);
  expect(overtaken).not.toEqual([]);
});

it('keeps to the limits on keys when the missing versions of many keys arrive at once', async () => {
  const keys = range(60).map((key) => `k${key}`);
  const versioned = { first: 1, gapTimeout: 100_000, onGap: 'park' } as const;
  const simulation = new PartitionSimulation({
    seed: 1,
    policy: { onExhausted: 'park', versioned, maxHeld: 2, maxHeldByAll: 100 },
    room: { keys: 4, held: 100, reads: 1 },
    messages: [2, 1].flatMap((version) => keys.map((key, n) => ({ key, version, pause: n === 0 ? 1000 : 0 }))),
    fullPercent: 0,
    retryPercent: 0,
    exhaustPercent: 0,
    endings: [],
  });
  const played = simulation.play();
  const { reads } = simulation.owner.limits;
  const reserve = reads.reserve.bind(reads);
  const waitingToRead = { now: 0, peak: 0 };
  reads.reserve = (owner) => {
    waitingToRead.peak = Math.max(waitingToRead.peak, ++waitingToRead.now);
    return reserve(owner).finally(() => waitingToRead.now--);
  };

  const { history, problems } = await played;

  expect(keys.map((key) => finishedBy(key, history))).toEqual(keys.map(() => [1, 2]));
  expect([...problems]).toEqual([]);
  expect(waitingToRead.peak).toBeLessThanOrEqual(8);
});
