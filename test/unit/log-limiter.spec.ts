import { LogLimiter } from '../../lib/core/logging/log-limiter';
import { range } from '../support/wait';
import { useFakeTimers } from './fakes';

useFakeTimers();

function limiter() {
  const counts: number[] = [];
  const limit = new LogLimiter({ now: () => Date.now() }, (_, count) => counts.push(count));
  const logs = (text: string, scope = '') => limit.admit('retry', scope, text, text) !== 'left out';
  return { counts, logs };
}

describe('the limit on log lines', () => {
  it('keeps an outage of an hour to a few hundred lines, and counts the rest without being asked', () => {
    const { counts, logs } = limiter();

    const logged = range(5000).filter((n) => (jest.advanceTimersByTime(720), logs(`order ${n} failed`)));
    jest.advanceTimersByTime(60_000);

    expect(logged.length + counts.length).toBeLessThan(250);
    expect(logged.length + counts.reduce((sum, count) => sum + count)).toBe(5000);
  });

  it('bounds the lines of many handlers together, and still logs a new failure', () => {
    const { logs } = limiter();

    expect(range(5000).filter((n) => logs(`order ${n} failed`, `handler ${n % 20}`)).length).toBe(80);
    expect(logs('the disk is full')).toBe(true);
  });

  it('logs a rare failure during an outage, though it has been logged before', () => {
    const { logs } = limiter();
    logs('the disk is full', 'handler 0');
    jest.advanceTimersByTime(3_600_000);

    for (const n of range(5000)) logs(`order ${n} failed`, `handler ${n % 20}`);

    expect(logs('the disk is full', 'handler 0')).toBe(true);
  });

  it("logs another handler's failure during a flood whose ids are plain words", () => {
    const { logs } = limiter();
    const word = (n: number) => [...String(n)].map((digit) => 'abcdefghij'[Number(digit)]).join('');

    for (const n of range(5000)) logs(`no customer ${word(n)}`, 'mailer');

    expect(logs('the disk is full', 'archiver')).toBe(true);
  });

  it('leaves nothing out of a trickle', () => {
    const { counts, logs } = limiter();

    expect(range(500).every((n) => (jest.advanceTimersByTime(30_000), logs(`order ${n} failed`)))).toBe(true);
    expect(counts).toEqual([]);
  });

  it('logs the very same line once in five seconds', () => {
    const { logs } = limiter();

    expect(range(11).filter(() => (jest.advanceTimersByTime(1000), logs('no answer')))).toEqual([0, 5, 10]);
  });
});
