import { assign, type Assignment, type Rebalance } from '../../lib/features/ordering/leases/assignment';
import { range } from '../support/wait';
import { fc } from './property';

const NAMES = [...'abcdefgh'];
const workerSets = fc.shuffledSubarray(NAMES, { minLength: 1 });
const hows = fc.constantFrom<Rebalance>('orphans', 'members', 'load');
const weight = fc.integer({ min: 1, max: 1000 }).map((n) => n / 100);
/** Generates partitions of any weight, each assigned to a live worker, a dead one or none. */
const slots = fc.array(fc.record({ at: fc.option(fc.constantFrom(...NAMES)), weight }), {
  minLength: 1,
  maxLength: 32,
  size: 'max',
});

const unassigned = (count: number) => range(count).map(() => null);
const countOf = (assignment: Assignment, worker: string) => assignment.filter((at) => at === worker).length;
const moves = (before: Assignment, after: Assignment) => after.filter((at, n) => at !== before[n]).length;
const loadOf = (assignment: Assignment, weights: number[], worker: string) =>
  weights.reduce((sum, each, n) => sum + (assignment[n] === worker ? each : 0), 0);
const busiest = (assignment: Assignment, weights: number[]) =>
  Math.max(...NAMES.map((worker) => loadOf(assignment, weights, worker)));

/** Returns true if some assignment keeps every worker's load below the limit. It tries them all. */
function fitsBelow(limit: number, weights: number[], workers: number) {
  const heaviestFirst = [...weights].sort((a, b) => b - a);
  const place = (n: number, loads: number[]): boolean =>
    n === weights.length ||
    loads.some((load, worker) => {
      const next = load + heaviestFirst[n]!;
      return next < limit && loads.indexOf(load) === worker && place(n + 1, loads.with(worker, next));
    });
  const total = weights.reduce((sum, each) => sum + each);
  return (
    total / workers < limit &&
    place(
      0,
      range(workers).map(() => 0),
    )
  );
}

describe('assign', () => {
  it('assigns every partition to a live worker, whatever order the workers are named in', () => {
    fc.assert(
      fc.property(slots, workerSets, hows, (all, workers, how) => {
        const current = all.map(({ at }) => at);
        const weights = all.map((each) => each.weight);

        const result = assign(current, workers, weights, how);

        expect(result.map((at) => workers.includes(at!))).toEqual(current.map(() => true));
        expect(assign(current, workers.toReversed(), weights, how)).toEqual(result);
      }),
    );
  });

  it('leaves every partition free when there is no worker', () => {
    expect(assign(['a', null], [], [1, 1], 'members')).toEqual([null, null]);
  });

  it('takes nothing from a live worker when it only places orphans', () => {
    fc.assert(
      fc.property(slots, workerSets, (all, workers) => {
        const current = all.map(({ at }) => at);
        const weights = all.map((each) => each.weight);
        const orphans = current.filter((at) => !workers.includes(at!));

        expect(moves(current, assign(current, workers, weights, 'orphans'))).toBe(orphans.length);
      }),
    );
  });

  it('moves nothing on a second call', () => {
    fc.assert(
      fc.property(slots, workerSets, hows, (all, workers, how) => {
        const current = all.map(({ at }) => at);
        const weights = all.map((each) => each.weight);
        const first = assign(current, workers, weights, how);

        expect(assign(first, workers, weights, how)).toEqual(first);
      }),
    );
  });
});

describe('with equal weights', () => {
  it('counts differ by at most one, and each join or leave moves the fewest partitions possible', () => {
    const toggles = fc.array(fc.constantFrom(...NAMES), { minLength: 1, maxLength: 20, size: 'max' });
    fc.assert(
      fc.property(fc.integer({ min: 1, max: 64 }), weight, toggles, (count, each, names) => {
        const weights = range(count).map(() => each);
        let workers = ['first'];
        let before = assign(unassigned(count), workers, weights, 'members');
        for (const name of names) {
          const leaves = workers.includes(name);
          workers = leaves ? workers.filter((worker) => worker !== name) : [...workers, name];

          const after = assign(before, workers, weights, 'members');

          const counts = workers.map((worker) => countOf(after, worker));
          expect(Math.max(...counts) - Math.min(...counts)).toBeLessThanOrEqual(1);
          expect(moves(before, after)).toBe(leaves ? countOf(before, name) : Math.floor(count / workers.length));
          before = after;
        }
      }),
    );
  });

  it('noise of up to 5% in the measurements moves nothing', () => {
    const noisy = fc.array(
      fc.integer({ min: 950, max: 1050 }).map((n) => n / 1000),
      { minLength: 1, maxLength: 64, size: 'max' },
    );
    fc.assert(
      fc.property(noisy, workerSets, (weights, workers) => {
        const even = weights.map(() => 1);
        const before = assign(unassigned(weights.length), workers, even, 'members');

        expect(assign(before, workers, weights, 'load')).toEqual(before);
      }),
    );
  });
});

describe('with skewed weights', () => {
  it('the busiest worker is within 1.25 times the best possible', () => {
    const ranks = fc.shuffledSubarray(range(16), { minLength: 16 });
    const skew = fc.integer({ min: 5, max: 20 }).map((n) => n / 10);
    fc.assert(
      fc.property(ranks, skew, fc.integer({ min: 2, max: 8 }), (order, exponent, count) => {
        const workers = NAMES.slice(0, count);
        const weights = order.map((rank) => Math.round(100 / (rank + 1) ** exponent) + 1);
        const byCount = order.map((_, n) => workers[n % count]!);

        const reached = busiest(assign(byCount, workers, weights, 'load'), weights);

        expect(fitsBelow(reached / 1.25, weights, count)).toBe(false);
      }),
    );
  });

  it('a few hot partitions among idle ones are also within 1.25 times the best possible', () => {
    const hot = fc.array(fc.integer({ min: 20, max: 100 }), { minLength: 1, maxLength: 8, size: 'max' });
    const places = fc.shuffledSubarray(range(16), { minLength: 16 });
    fc.assert(
      fc.property(hot, places, fc.integer({ min: 2, max: 4 }), (heavy, order, count) => {
        const workers = NAMES.slice(0, count);
        const weights = order.map((n) => heavy[n] ?? 1);
        const byCount = order.map((_, n) => workers[n % count]!);

        const reached = busiest(assign(byCount, workers, weights, 'load'), weights);

        expect(fitsBelow(reached / 1.25, weights, count)).toBe(false);
      }),
    );
  });

  it('one hot partition gets a worker to itself', () => {
    const weights = range(16).map((n) => (n === 5 ? 1 : 0.01));
    const byCount = range(16).map((n) => NAMES[n % 4]!);

    const result = assign(byCount, NAMES.slice(0, 4), weights, 'load');

    expect(countOf(result, result[5]!)).toBe(1);
  });
});
