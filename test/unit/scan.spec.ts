import type { MessageQuery, StoredMessage } from '../../lib/broker/broker';
import { BrokerError } from '../../lib/broker/broker-error';
import { ReadBudget } from '../../lib/broker/nats/read-budget';
import { scan, type ScanRange } from '../../lib/broker/scan';
import { covers } from '../../lib/util/subject';
import { gate, range } from '../support/wait';
import { fc } from './property';

const MB = 1024 * 1024;

/** A stream with one message for each subject that is not `undefined`. It counts what a server would spend. */
function streamOf(subjects: (string | undefined)[], bytes = 10) {
  const data = new Uint8Array(bytes);
  const cost = { reads: 0, rounds: 0, indexWalks: 0 };
  let inFlight = 0;
  const read = async (_: string, query: MessageQuery) => {
    const { next_by_subj: filter, seq } = query as { next_by_subj: string; seq: number };
    cost.reads++;
    if (inFlight++ === 0) cost.rounds++;
    await Promise.resolve();
    inFlight--;
    if (filter !== '>' && seq <= subjects.findIndex(Boolean) + 1) cost.indexWalks++;
    for (let sequence = seq; sequence <= subjects.length; sequence++) {
      const subject = subjects[sequence - 1];
      if (subject && covers(filter, subject)) return { sequence, subject, data } as StoredMessage;
    }
    return undefined;
  };
  return { cost, scan: (wanted: ScanRange) => scan({ read, maxPayload: MB }, 'S', wanted) };
}

describe('a scan', () => {
  it('yields each match in its range once, in order, whatever the gaps and sizes', async () => {
    const runs = fc.array(fc.tuple(fc.constantFrom('a.x', 'a.x', 'b.x', undefined), fc.integer({ min: 1, max: 90 })));
    const options = fc.record({
      after: fc.oneof(fc.constant(0), fc.nat(100)),
      upTo: fc.option(fc.nat(600), { nil: undefined }),
      largest: fc.constantFrom(1024, MB, 64 * MB),
      isBroad: fc.boolean(),
    });
    await fc.assert(
      fc.asyncProperty(runs, options, fc.constantFrom(10, MB), async (someRuns, wanted, bytes) => {
        const subjects = someRuns.flatMap(([subject, length]) => range(length).map(() => subject));
        const found: number[] = [];
        for await (const { sequence } of streamOf(subjects, bytes).scan({ filter: 'a.*', ...wanted })) {
          found.push(sequence);
        }
        const matches = subjects.flatMap((subject, index) => (subject === 'a.x' ? [index + 1] : []));
        expect(found).toEqual(matches.filter((at) => at > wanted.after && at <= (wanted.upTo ?? Infinity)));
      }),
    );
  });

  it.each([1, 3, 50])('shares round trips and wastes few reads when one message in %d matches', async (gap) => {
    const stream = streamOf(range(2000 * gap).map((n) => (n % gap === 0 ? 'a.x' : 'b.x')));
    for await (const _ of stream.scan({ filter: 'a.*' }));

    expect(stream.cost.reads).toBeLessThan(2000 * 1.4);
    expect(stream.cost.rounds).toBeLessThan(2000 / 4);
  });

  it("does not make the server walk its subjects while the scan's messages are being removed", async () => {
    const subjects: (string | undefined)[] = range(2000).map(() => 'a.x');
    const stream = streamOf(subjects);
    for await (const { sequence } of stream.scan({ filter: 'a.*', isBroad: true })) subjects[sequence - 1] = undefined;

    expect(stream.cost.indexWalks).toBe(0);
  });

  it('reads only a few large messages ahead of its caller', async () => {
    const stream = streamOf(
      range(300).map(() => 'a.x'),
      MB,
    );
    for await (const { sequence } of stream.scan({ filter: 'a.*' })) {
      expect(stream.cost.reads - sequence).toBeLessThanOrEqual(12);
    }
  });
});

describe("a connection's read budget", () => {
  it('starts six reads of 1 MB at once, and a larger one than the budget alone', async () => {
    const budget = new ReadBudget();
    let running = 0;
    const read = async () => {
      const beside = running++;
      await new Promise(setImmediate);
      running--;
      return beside;
    };
    const beside = await Promise.all([...range(20).map(() => MB), 64 * MB].map((size) => budget.run('S', size, read)));

    expect([Math.max(...beside), beside.at(-1)]).toEqual([5, 0]);
  });

  it('fails the waiting reads of a stream that does not answer, and runs those of others', async () => {
    const budget = new ReadBudget();
    const timeout = gate();
    const silent = () => timeout.opened.then(() => Promise.reject(new BrokerError('unavailable', 'no answer')));
    const reads = [
      budget.run('S', 8 * MB, silent),
      budget.run('S', MB, async () => 1),
      budget.run('T', MB, async () => 2),
    ];
    timeout.open();

    expect((await Promise.allSettled(reads)).map(({ status }) => status)).toEqual([
      'rejected',
      'rejected',
      'fulfilled',
    ]);
  });
});
