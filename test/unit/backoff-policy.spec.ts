import { delayAfter } from '../../lib/core/retries/backoff-policy';
import { range } from '../support/wait';
import { fc } from './property';

const error = new Error('failed');
const attempt = fc.integer({ min: 1, max: 5000 });
const share = fc.double({ min: 0, max: 1, noNaN: true });
const curve = fc.record({
  initial: fc.nat(60_000),
  max: fc.nat(3_600_000),
  factor: fc.double({ min: 1, max: 10, noNaN: true }),
  jitter: share,
});

describe('the backoff policy', () => {
  it('triples from a second up to five minutes by default, less up to a fifth', () => {
    const delays = (random: number) => range(7).map((n) => delayAfter({}, n + 1, error, () => random) / 1000);

    expect(delays(0)).toEqual([1, 3, 9, 27, 81, 243, 300]);
    expect(delays(1)).toEqual([0.8, 2.4, 7.2, 21.6, 64.8, 194.4, 240]);
  });

  it('does not cut an initial delay down to the default maximum', () => {
    expect(delayAfter({ initial: '1h', jitter: 0 }, 2, error)).toBe(3_600_000);
  });

  it('follows a list exactly, and repeats its last entry', () => {
    fc.assert(
      fc.property(fc.array(fc.nat(), { minLength: 1 }), (list) => {
        const delays = range(list.length + 2).map((n) => delayAfter(list, n + 1, error));
        expect(delays).toEqual([...list, list.at(-1), list.at(-1)]);
      }),
    );
  });

  it('passes a function the attempt and the error', () => {
    expect(delayAfter((n, { message }) => `${n * message.length}s`, 2, error)).toBe(12_000);
  });

  it('never shrinks or passes the maximum on a curve, however many attempts there are', () => {
    fc.assert(
      fc.property(curve, attempt, (backoff, n) => {
        const [delay, next] = [n, n + 1].map((each) => delayAfter(backoff, each, error, () => 0));
        expect(next).toBeGreaterThanOrEqual(delay!);
        expect(next).toBeLessThanOrEqual(backoff.max);
      }),
    );
  });

  it('shortens a delay by no more than its jitter', () => {
    fc.assert(
      fc.property(curve, attempt, share, (backoff, n, random) => {
        const full = delayAfter(backoff, n, error, () => 0);
        const delay = delayAfter(backoff, n, error, () => random);
        expect(delay).toBeLessThanOrEqual(full);
        expect(delay).toBeGreaterThanOrEqual(full * (1 - backoff.jitter) - 1);
      }),
    );
  });
});
