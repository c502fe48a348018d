import { ACK, HAND_BACK } from '../../lib/core/delivery/delivery';
import type { HeldMessage } from '../../lib/core/delivery/held-message';
import { Shutdown } from '../../lib/core/delivery/shutdown';
import { AttemptHistory, type AttemptHistoryOptions } from '../../lib/core/retries/attempt-history';
import { systemClock } from '../../lib/util/clock';
import { gate } from '../support/wait';

describe('a partition that stops while attempt records are read', () => {
  it('gets its messages back before they can wait at an open breaker', async () => {
    const reading = gate();
    const store = { read: () => reading.opened };
    const options = { store, maxCrashes: 3, shutdown: new Shutdown(), clock: systemClock };
    const history = new AttemptHistory(options as unknown as AttemptHistoryOptions);
    const messages = [1, 2].map(() => ({ deliveryCount: 2, inPlace: { lostOwners: 0 } }) as HeldMessage);
    const outcomes = messages.map((held) => history.intercept(held, async () => ACK));

    history.handBackWaiting((held) => held === messages[0]);
    reading.open();

    expect(await Promise.all(outcomes)).toEqual([HAND_BACK, ACK]);
  });
});
