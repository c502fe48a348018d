import type { Message } from '../../lib/broker/broker';
import { HeldMessage, type Origin } from '../../lib/core/delivery/held-message';
import { MessageState } from '../../lib/core/delivery/message-state';

const hold = () => new HeldMessage({} as Message, {} as Origin);

describe('a held message', () => {
  it("tells every listener of the server's confirmation, once each", () => {
    const held = hold();
    const told: string[] = [];
    held.whenConfirmed((confirmed) => told.push(`first ${confirmed}`));
    held.whenConfirmed((confirmed) => told.push(`second ${confirmed}`));

    held.onConfirmed!(true);
    held.confirm(false);

    expect(told).toEqual(['first true', 'second true']);
  });

  it("keeps each feature's state apart, and shares it between two builds of the package", () => {
    const [held, other] = [hold(), hold()];
    new MessageState<number>('mine').set(held, 1);

    expect(new MessageState('mine').get(held)).toBe(1);
    expect(new MessageState('theirs').get(held)).toBeUndefined();
    expect(new MessageState('mine').get(other)).toBeUndefined();
  });
});
