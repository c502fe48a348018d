import type { StreamState } from '../../lib/broker/broker';
import { isSameStream } from '../../lib/core/topology/stream-time';

const at = (millis: number) => new Date(millis).toISOString();

describe('a stream that was seen with the creation time 1000', () => {
  it.each([
    ['that time', { created: at(1000) }, true],
    ['a later time and a message from before it', { created: at(3000), firstStoredAt: 2000 }, true],
    ['a later time, and no message since one before it', { created: at(3000), lastStoredAt: 2000 }, true],
    ['a later time and only later messages', { created: at(3000), firstStoredAt: 3000 }, false],
    ['a later time and never a message', { created: at(3000) }, false],
    ['an earlier time', { created: at(500), firstStoredAt: 400 }, false],
    ["a mirror's older messages", { created: at(3000), firstStoredAt: 2000, config: { mirror: {} } }, false],
  ])('and now has %s', (_, stream, isSame) => {
    expect(isSameStream({ config: {}, ...stream } as StreamState, at(1000))).toBe(isSame);
  });
});
