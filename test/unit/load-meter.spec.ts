import { serialize } from 'node:v8';
import { LoadMeter } from '../../lib/features/ordering/leases/load-meter';
import { range } from '../support/wait';
import { fc } from './property';

const IDLE = { rate: 0, busy: 0 };

function meterOf(partitions: number) {
  const meter = new LoadMeter(0);
  for (const partition of range(partitions)) meter.adopt(partition, IDLE);
  return meter;
}

describe('LoadMeter', () => {
  it('stays small through a million distinct keys, and finds the hot ones, even one that starts late', () => {
    const meter = meterOf(4);
    let largest = 0;

    for (let n = 1; n <= 1_000_000; n++) {
      meter.record(n % 4, `cold-${n}`, 1);
      if (n % 100 === 0) meter.record(1, 'hot', 1);
      if (n % 200 === 0 && n > 500_000) meter.record(2, 'late', 1);
      if (n % 20_000 === 0) meter.sample(n / 20);
      if (n % 99_999 === 0) largest = Math.max(largest, serialize(meter).length);
    }

    expect(largest).toBeLessThan(200_000);
    expect(meter.hotKeys).toHaveLength(10);
    expect(meter.hotKeys.slice(0, 2)).toMatchObject([
      { key: 'hot', partition: 1, rate: expect.closeTo(200, -1) },
      { key: 'late', partition: 2, rate: expect.closeTo(100, -1) },
    ]);
  });

  it('converges on the true rate and handler time of a steady load, however often it is sampled', () => {
    const upTo = (max: number) => fc.integer({ min: 1, max });
    fc.assert(
      fc.property(upTo(20), upTo(50), upTo(20), (runs, millis, tenths) => {
        const meter = meterOf(1);

        for (const sample of range(80)) {
          range(runs).forEach(() => meter.record(0, 'a', millis));
          meter.sample((sample + 1) * tenths * 100);
        }

        const rate = (runs * 10) / tenths;
        const load = { rate: expect.closeTo(rate, 1), busy: expect.closeTo((rate * millis) / 1000, 3) };
        expect([meter.loads.get(0), meter.hotKeys]).toEqual([load, [{ key: 'a', partition: 0, ...load }]]);
      }),
    );
  });

  it('ranks keys by handler time, cuts long ones, and drops those that have become idle', () => {
    const meter = meterOf(1);
    range(50).forEach(() => meter.record(0, 'x'.repeat(500), 1));
    meter.record(0, 'slow', 500);

    meter.sample(1000);
    expect(meter.hotKeys.map(({ key }) => key)).toEqual(['slow', 'x'.repeat(100)]);
    range(60).forEach((second) => meter.sample(2000 + second * 1000));
    expect(meter.hotKeys).toEqual([]);
  });

  it("starts from the last owner's figures, and forgets a partition with its keys", () => {
    const meter = meterOf(1);
    meter.adopt(1, { rate: 10, busy: 0.5 });
    expect(meter.loads.get(1)).toEqual({ rate: 10, busy: 0.5 });
    meter.record(0, 'stays', 1);
    meter.record(1, 'goes', 1);

    meter.forget(1);
    meter.record(1, 'finishes late', 1);
    meter.sample(1000);

    expect([...meter.loads.keys()]).toEqual([0]);
    expect(meter.hotKeys.map(({ key }) => key)).toEqual(['stays']);
  });
});
