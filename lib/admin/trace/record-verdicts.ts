import { letterId, parkedLetterId } from '../../features/dead-letters/letter-format.js';
import type { Failure } from '../../features/dead-letters/store.js';
import { type BacklogHead, blockedKeyName } from '../../features/ordering/keys/order-store.js';
import { attemptVerdict, readAttempts } from './attempts.js';
import type { Kept, Verdict } from './candidate.js';
import type { Handler } from './scope.js';
import type { Search } from './search.js';

/** Returns the state of a message for which the handler has that record. */
export async function recordVerdict(search: Search, handler: Handler, kept: Kept): Promise<Verdict> {
  if (kept.place === 'backlog') return backlogVerdict(search, handler, kept);
  if (kept.place === 'redrive') return redriveVerdict(search, handler, kept);
  const { reason, error, attempts, generation } = kept.head as Kept['head'] & Failure;
  const times = generation === 1 ? 'once' : `${generation} times`;
  const redriven = generation > 0 && { detail: `It was redriven ${times}, and failed again.` };
  return { state: 'dead-letter', deadLetter: letterId(kept), reason, error, attempts, ...redriven };
}

async function redriveVerdict(search: Search, handler: Handler, { head, entry }: Kept): Promise<Verdict> {
  const { service, consumer, assembly } = handler;
  const attempt = await attemptOf(search, handler, head);
  const states = await search.once(`redrives ${service}`, () => assembly.deadLetters.redrives.allConsumers());
  const isDelivered = entry <= (states.find(({ name }) => name === consumer)?.deliveredUpTo ?? 0);
  const verdict: Verdict = attempt ?? { state: isDelivered ? 'running' : 'undelivered' };
  return { ...verdict, detail: `It is a redriven dead letter. ${verdict.detail ?? ''}`.trim() };
}

/** A redrive or a backlog entry is unsettled while it exists, so its attempt record needs no other proof. */
async function attemptOf(search: Search, handler: Handler, head: Kept['head']): Promise<Verdict | undefined> {
  const attempts = await readAttempts(search, handler, head);
  return attempts && attemptVerdict(search, handler, attempts);
}

async function backlogVerdict(search: Search, handler: Handler, kept: Kept): Promise<Verdict> {
  const head = kept.head as BacklogHead;
  const { key, order } = head;
  const name = blockedKeyName(head);
  const blocked = await search.once(`blocked ${handler.service} ${name}`, () =>
    handler.assembly.ordering.store.blockedKeys.get(name),
  );
  const { state, failure, next = 0, gap } = blocked?.value ?? {};
  if (order < next) return { state: 'settled', detail: 'Its key has moved past this version.' };
  if (state === 'parked') {
    const parked = { state, key, deadLetter: parkedLetterId(kept) };
    if (failure?.order !== order) {
      return { ...parked, reason: 'parked', detail: 'It waits behind the failure that parked its key.' };
    }
    return { ...parked, reason: failure.reason, error: failure.error, attempts: failure.attempts };
  }
  const owner = handler.kind === 'group' ? 'group' : 'key';
  const detail = gap
    ? `It is in its key's backlog, and the key waits for version ${gap.version}.`
    : `It is in its ${owner}'s backlog, where it runs or waits for its turn.`;
  return { ...((await attemptOf(search, handler, head)) ?? { state: 'running', detail }), key };
}
