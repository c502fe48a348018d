import type { DeadLetterReason } from '../../core/delivery/delivery.js';
import type { BlockedKeyRecord } from '../../features/ordering/keys/order-store.js';
import { digest, show } from '../../util/text.js';
import type { FoundOrdinary, FoundParked } from '../found.js';
import { errorPattern, MASK } from './error-pattern.js';

export const GROUP_ID = /^[0-9a-f]{16}$/;
/** A shorter key without digits is masked only in quotes, because it may be an ordinary word. */
const SHORTEST_BARE_KEY = 3;

/** What the dead letters of a group have in common. */
export interface GroupIdentity {
  readonly id: string;
  readonly reason: DeadLetterReason;
  readonly pattern: string;
}

export function groupOf(found: FoundOrdinary | FoundParked): GroupIdentity {
  if (!found.blockedKey) {
    const { consumer, reason, error } = found.letter.head;
    return identify(consumer, reason, error.name, errorPattern(error.message));
  }
  const record = found.blockedKey.value!;
  const { failed, behind } = groupsOfKey(record);
  return failed && record.failure?.order === found.letter.head.order ? failed : behind;
}

/** Returns the group of the message that parked the key, and that of the messages behind it. Neither has the key. */
export function groupsOfKey({ consumer, key, failure }: BlockedKeyRecord): {
  failed: GroupIdentity | undefined;
  behind: GroupIdentity;
} {
  const cause = failure ? errorPattern(withoutKey(failure.error.message, key)) : MASK;
  return {
    failed: failure && identify(consumer, failure.reason, failure.error.name, cause),
    behind: identify(consumer, 'parked', 'Error', `The key ${MASK} is parked: ${cause}`),
  };
}

function identify(consumer: string, reason: DeadLetterReason, name: string, pattern: string): GroupIdentity {
  return { id: digest(16, consumer, reason, errorPattern(name), pattern), reason, pattern };
}

function withoutKey(message: string, key: string): string {
  const unquoted = message.replaceAll(show(key), `'${MASK}'`).replaceAll(JSON.stringify(key), `"${MASK}"`);
  if (key.length < SHORTEST_BARE_KEY && !/\d/.test(key)) return unquoted;
  const isInWord = (at: number): boolean => /[\p{L}\p{N}]/u.test(unquoted[at] ?? '');
  return unquoted.replaceAll(key, (_, at: number) => (isInWord(at - 1) || isInWord(at + key.length) ? key : MASK));
}
