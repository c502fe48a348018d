import { ACK, HAND_BACK } from '../../lib/core/delivery/delivery';
import { Effort } from '../../lib/core/progress/effort';

function start() {
  let now = 0;
  const effort = new Effort('JOBS.run', 60_000, { now: () => now, after: () => () => {} }, () => {});
  const at = (seconds: number) => ((now = seconds * 1000), effort);
  return { at };
}

describe('the effort on a consumer', () => {
  it('stops blaming an error that does not come again', () => {
    const { at } = start();
    at(0).failed('blip');

    at(10).ended(HAND_BACK);
    at(20).ended(HAND_BACK);

    expect(at(20).troubles).toEqual([{ since: 0, until: 20_000, error: undefined }]);
    at(21).ended({ kind: 'retry', delay: 1000, error: new Error('no') });
    expect(at(21).troubles).toEqual([]);
  });

  it('joins failed acks that are an ack wait apart, and forgets them once acks arrive', () => {
    const { at } = start();
    at(0).ackFailed('denied');
    at(60).ended(ACK);
    at(61).ackFailed('denied');
    expect(at(120).troubles).toMatchObject([{ since: 0, until: 61_000, isOfAcks: true }]);

    at(121).ended(ACK);
    at(130).ended(ACK);

    expect(at(137).troubles).toEqual([]);
  });
});
