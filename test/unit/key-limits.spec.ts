import { CatchUp } from '../../lib/features/ordering/keys/catch-up';
import { KeyLoader, kindOf } from '../../lib/features/ordering/keys/key-loader';
import type { BlockedKey } from '../../lib/features/ordering/keys/key-queue-ports';
import { VersionIndex } from '../../lib/features/ordering/keys/version-index';
import { ManualClock } from '../../lib/testing/manual-clock';
import { FairLimit } from '../../lib/util/fair-limit';
import { range, sorted, until } from '../support/wait';
import { fc } from './property';

it('lets every handler use an equal part of a limit, and keeps the total below twice the limit', () => {
  const steps = fc.array(fc.record({ handler: fc.nat(3), amount: fc.integer({ min: -30, max: 150 }) }));
  fc.assert(
    fc.property(steps, (all) => {
      const limit = new FairLimit(100);
      const shares = range(4).map(() => limit.join());
      for (const { handler, amount } of all) {
        const share = shares[handler]!;
        if (amount < 0) share.add(-Math.min(share.used(), -amount));
        for (let left = amount; left > 0 && share.fill() < 1; left--) share.add(1);
        expect(shares.reduce((sum, each) => sum + each.used(), 0)).toBeLessThan(200);
        expect(shares.filter((each) => each.used() < 25 && each.fill() >= 1)).toEqual([]);
      }
    }),
  );
});

it('never gives a wrong answer about a version, even when the index of a backlog is full', () => {
  const steps = fc.array(fc.record({ drops: fc.boolean(), version: fc.nat(20) }), { maxLength: 40, size: 'max' });
  fc.assert(
    fc.property(steps, fc.constantFrom(3, 100), (all, capacity) => {
      const index = new VersionIndex(capacity);
      let stored: number[] = [];
      for (const { drops, version } of all) {
        if (drops) index.dropUpTo(version);
        else index.add(version);
        stored = drops ? stored.filter((each) => each > version) : sorted([...stored, version]);
        for (const asked of range(22)) {
          const lowest = stored.find((each) => each >= asked) ?? Infinity;
          const unknown = capacity === 3 ? [undefined] : [];
          expect([lowest, ...unknown]).toContain(index.lowestFrom(asked));
          expect([lowest === asked, ...unknown]).toContain(index.has(asked));
        }
      }
    }),
    { numRuns: 30 },
  );
});

it('has a key looked up that was redriven while it was only on the server, until its new record is read', async () => {
  const records = new Map<string, BlockedKey>([
    ['a', { revision: 1, state: 'parked' }],
    ['b', { revision: 2, state: 'parked' }],
  ]);
  const limits = { retry: new FairLimit(1).join(), gap: new FairLimit(1).join(), parked: new FairLimit(1).join() };
  const loaded: string[] = [];
  let claimedToKnowAll = false;
  const loader: KeyLoader = new KeyLoader({
    limits,
    store: {
      blockedKeysAfter(after) {
        claimedToKnowAll ||= loader.knowsAll;
        return Promise.resolve({ found: [...records].filter(([, { revision }]) => revision > after), hasMore: false });
      },
    },
    isInMemory: (key) => loaded.includes(key),
    adopt(key, blockedKey, hasRoom) {
      if (!hasRoom) return false;
      limits[kindOf(blockedKey)].add(1);
      loaded.push(key);
      return true;
    },
    failed: () => {},
  });
  await loader.start();

  records.delete('a');
  records.set('b', { revision: 3, state: 'waiting' });
  limits.parked.add(-1);

  await until(() => loaded.includes('b') && loader.knowsAll);
  expect(claimedToKnowAll).toBe(false);
});

it('lets a gap override the limit on keys only while a key waits, even if the copy is still far behind', () => {
  let pulls = 0;
  const lastSequence = () => new Promise<number>(() => {});
  const ports = { clock: new ManualClock(0), lastSequence, admittedUpTo: () => 0, mayPull: () => void pulls++ };
  const catchUp = new CatchUp(ports, () => {});

  const versionArrives = catchUp.wait(() => {});
  expect([catchUp.needsMessages, pulls]).toEqual([true, 1]);
  versionArrives();
  expect(catchUp.needsMessages).toBe(false);
  catchUp.wait(() => {});
  expect([catchUp.needsMessages, pulls]).toEqual([true, 2]);
});
