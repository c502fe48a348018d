import { arrangement, emptyTable, takeTurn, type Turn } from '../../lib/features/ordering/leases/lease-table';
import { range } from '../support/wait';
import { fc } from './property';

/** Simulates the workers that share one table. Each keeps working on a partition until it is told to finish. */
class Group {
  table;
  readonly live = new Map<string, { leaving: boolean; working: Set<number> }>();
  private joined = 0;

  constructor(partitions: number) {
    this.table = emptyTable('layout', partitions, 1000);
  }

  get owners() {
    return this.table.partitions.map(({ owner }) => owner);
  }

  get dead() {
    return Object.keys(this.table.workers).filter((worker) => !this.live.has(worker));
  }

  join() {
    const worker = `w${this.joined++}`;
    this.live.set(worker, { leaving: false, working: new Set() });
    this.turn(worker);
    return worker;
  }

  finish(worker: string) {
    const { working } = this.live.get(worker)!;
    for (const partition of working) {
      const { owner, target } = this.table.partitions[partition]!;
      if (owner !== worker || target !== worker) working.delete(partition);
    }
  }

  /** Takes one turn, and checks it against the rules that keep two workers from owning one partition. */
  turn(worker: string, given: Partial<Turn> = {}) {
    const { leaving, working } = this.live.get(worker)!;
    const defaults = { lease: 1000, expired: [], loads: new Map(), hotKeys: [], followsLoad: false };
    const turn: Turn = { ...defaults, worker, leaving, working, ...given };
    const before = this.table;
    const untouched = JSON.stringify(before);
    const after = takeTurn(before, turn);
    this.table = after;

    const broken = after.partitions.flatMap(({ owner, target, token, crashes }, partition) => {
      const old = before.partitions[partition]!;
      const evicted = turn.expired.includes(old.owner!);
      const released = old.owner === worker && !working.has(partition);
      const changed = owner !== old.owner;
      const rules = {
        'taken from its owner': changed && old.owner !== null && !evicted && !released,
        'given to a worker that did not take it': changed && owner !== null && owner !== worker,
        'taken with an old token': changed && owner !== null && token <= before.counter,
        'a new token with no new owner': token !== old.token && !(changed && owner),
        'owned by no member': owner !== null && !after.workers[owner],
        'assigned to a worker that is leaving': target !== null && after.workers[target]?.leaving !== false,
        'crashes miscounted': crashes !== (evicted ? old.crashes + 1 : changed && released ? 0 : old.crashes),
      };
      if (owner === worker && target === worker) working.add(partition);
      return Object.entries(rules).flatMap(([rule, isBroken]) => (isBroken ? `${partition}: ${rule}` : []));
    });
    if (after.counter < Math.max(before.counter, ...after.partitions.map(({ token }) => token)))
      broken.push('the counter fell behind');
    if (JSON.stringify(before) !== untouched) broken.push('the table that was read was changed');
    if (broken.length > 0) throw new Error(broken.join('\n'));
    if (leaving && !after.workers[worker]) this.live.delete(worker);
  }

  /** Runs rounds in which every worker finishes the partitions that it must release, and dead workers are evicted. */
  settle() {
    for (let round = 0; round < 4; round++) {
      for (const worker of [...this.live.keys()]) {
        this.finish(worker);
        this.turn(worker, { expired: this.dead });
      }
    }
  }
}

const steps = fc.array(
  fc.record({
    act: fc.constantFrom('join', 'join', 'turn', 'turn', 'finish', 'leave', 'die', 'evict', 'suspect', 'load'),
    who: fc.nat(100),
    whom: fc.nat(100),
  }),
  { maxLength: 40, size: 'max' },
);

function play(group: Group, script: { act: string; who: number; whom: number }[]) {
  for (const { act, who, whom } of script) {
    const names = [...group.live.keys()];
    const [worker, other] = [names[who % names.length], names[whom % names.length]];
    if (act === 'join' || !worker) group.join();
    else if (act === 'turn') group.turn(worker);
    else if (act === 'finish') group.finish(worker);
    else if (act === 'leave') group.live.get(worker)!.leaving = true;
    else if (act === 'die') group.live.delete(worker);
    else if (act === 'evict') group.turn(worker, { expired: group.dead });
    // A worker that was only frozen is evicted too, and later takes turns again.
    else if (act === 'suspect') group.turn(worker, { expired: other === worker ? [] : [other!] });
    else {
      const loads = new Map([[whom % group.owners.length, { rate: 100, busy: who / 100 }]]);
      group.turn(worker, { loads, followsLoad: true });
    }
  }
}

describe('over any order of turns, joins, leaves and evictions', () => {
  const partitions = fc.integer({ min: 1, max: 8 });

  it('a partition changes owner only by release or eviction, and each new owner has a higher token', () => {
    fc.assert(fc.property(partitions, steps, (count, script) => play(new Group(count), script)));
  });

  it('the table becomes stable, without the workers that left and with a live owner for every partition', () => {
    fc.assert(
      fc.property(partitions, steps, (count, script) => {
        const group = new Group(count);
        play(group, script);
        group.join();

        group.settle();

        expect([...group.live.values()].filter(({ leaving }) => leaving)).toEqual([]);
        expect(group.owners.filter((owner) => !group.live.has(owner!))).toEqual([]);
        expect(group.table.partitions.map(({ target }) => target)).toEqual(group.owners);
        expect(Object.keys(group.table.workers)).toHaveLength(Math.min(count, group.live.size));
        const stable = arrangement(group.table);
        group.settle();
        expect(arrangement(group.table)).toBe(stable);
      }),
      { numRuns: 60 },
    );
  });

  it('idle partitions end up spread evenly', () => {
    fc.assert(
      fc.property(fc.integer({ min: 1, max: 16 }), steps, (count, script) => {
        const group = new Group(count);
        play(
          group,
          script.filter(({ act }) => act !== 'load'),
        );
        group.join();

        group.settle();

        const shares = Object.keys(group.table.workers).map(
          (worker) => group.owners.filter((owner) => owner === worker).length,
        );
        expect(Math.max(...shares) - Math.min(...shares)).toBeLessThanOrEqual(1);
      }),
      { numRuns: 60 },
    );
  });
});

describe('a worker beyond the number of partitions', () => {
  it('stands by without changing the table, and takes over when another is lost', () => {
    const group = new Group(2);
    const [first, second] = range(2).map(() => group.join());
    group.settle();
    const before = group.table;

    const spare = group.join();
    expect(group.table).toEqual(before);
    group.live.delete(first!);
    group.turn(spare, { expired: [first!] });

    expect(group.owners.sort()).toEqual([second, spare]);
  });
});

it("takes a partition's load from its owner only", () => {
  const group = new Group(2);
  const [worker] = range(2).map(() => group.join());
  group.settle();

  group.turn(worker!, { loads: new Map(range(2).map((partition) => [partition, { rate: 5, busy: 0.5 }])) });

  expect(group.table.partitions.map(({ rate }) => rate)).toEqual(
    group.owners.map((owner) => (owner === worker ? 5 : 0)),
  );
});
