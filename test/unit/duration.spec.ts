import { toInterval } from '../../lib/cli/values';
import { DAY, formatDuration, parseDuration } from '../../lib/util/duration';
import { fc } from './property';

const UNITS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: DAY };
const space = fc.constantFrom('', '', ' ', '  ', '\t');
const amount = fc.oneof(
  fc.nat(99),
  fc.nat(9999).map((hundredths) => hundredths / 100),
);
const term = fc
  .tuple(space, amount, space, fc.constantFrom(...Object.entries(UNITS)), space)
  .map(([before, count, between, [unit, size], after]) => ({
    text: `${before}${count}${between}${unit}${after}`,
    millis: count * size,
  }));
const sum = fc.array(term, { minLength: 1, maxLength: 4 }).map((terms) => ({
  text: terms.map(({ text }) => text).join(''),
  millis: terms.reduce((total, { millis }) => total + millis, 0),
}));

describe('a duration', () => {
  it('is the sum of its terms, with or without spaces', () => {
    fc.assert(fc.property(sum, ({ text, millis }) => expect(parseDuration(text)).toBe(millis)));
  });

  it('has the same value in the CLI as in an option', () => {
    const intervals = sum.filter(({ millis }) => millis >= 100 && millis <= DAY);
    fc.assert(fc.property(intervals, ({ text }) => expect(toInterval(text)).toBe(parseDuration(text))));
  });

  it('is read back as it was formatted', () => {
    fc.assert(fc.property(fc.nat(), (millis) => expect(parseDuration(formatDuration(millis))).toBe(millis)));
  });

  it.each(['', ' ', '500', 'h', '1h30', '1h m', '1 30m', '1h-30m', '1h,30m', '1h.5m', '-1s', '1H', '1w', '1e3s'])(
    'cannot be %p, in an option or in the CLI',
    (text) => {
      expect(parseDuration(text)).toBeUndefined();
      expect(() => toInterval(text)).toThrow('It must be a duration');
    },
  );
});
