import type { ConsumerState, MessageHead, StreamState } from '../../broker/broker.js';
import { FORMER_FILTERS_METADATA } from '../../core/topology/names.js';
import { storedAtOf } from '../../core/topology/stream-time.js';
import { covers } from '../../util/subject.js';
import { attemptVerdict, isStillWaiting, readAttempts, waitingForRetry } from './attempts.js';
import { type Candidate, isOfEarlierStream, unknown, type Verdict } from './candidate.js';
import { BEFORE_START, partitionState, whyNoCopy } from './copy.js';
import { decideInWindow, type Standing, standingOf, startsAfter } from './position.js';
import { type Handler, hasCopy } from './scope.js';
import type { Search } from './search.js';
import { stagedVerdict } from './staged.js';
import { dropsMessages } from './streams.js';

const PAUSED = { detail: 'Its consumer is paused.' };
/** Restarts of an older server can move a consumer's creation time forward. */
const BEFORE_CREATION = unknown(
  "It failed before the consumer's creation time. Either the consumer was recreated and has delivered it again, or " +
    'restarts of the server have moved that time and it still waits for its retry.',
);
const SETTLED: Verdict = { state: 'settled' };

const VERDICTS: Record<Standing, Verdict> = {
  'before-start': BEFORE_START,
  undelivered: { state: 'undelivered' },
  unsettled: { state: 'running' },
  'in-window': unknown(
    'It was delivered, and has no recorded failure. It is settled, unless it is one of the messages that are still ' +
      'running: the server counts those, but does not name them.',
  ),
  settled: SETTLED,
};

/**
 * Returns the message's state as the handler's consumer and its attempt record show it. `settled` means only that the
 * consumer is done with it, as it also is with a dead letter.
 *
 * @param copy The message in the handler's partition stream, if it is there.
 */
export async function consumerVerdict(
  search: Search,
  handler: Handler,
  message: Candidate,
  copy: MessageHead | undefined,
): Promise<Verdict> {
  if (hasCopy(handler)) {
    if (!copy) return (await whyNoCopy(search, handler, message)) ?? SETTLED;
    const state = partitionState(handler, message.subject);
    if (!state) return unknown('The consumer of its partition is missing.');
    return storedVerdict(search, handler, message, state, handler.partitions!, copy);
  }
  if (handler.kind === 'broadcast') return broadcastVerdict(search, handler, message);
  const state = handler.states[0]!;
  const verdict =
    message.place === 'stream'
      ? await storedVerdict(search, handler, message, state, message.origin!, message)
      : removedVerdict(state, message);
  const wasReceived = verdict === SETTLED || verdict === VERDICTS['in-window'];
  const staged = handler.kind === 'staged' && wasReceived && (await stagedVerdict(search, handler, message));
  if (staged) return staged;
  const formerFilters = state.config.metadata?.[FORMER_FILTERS_METADATA]?.split(' ') ?? [];
  return verdict === SETTLED && formerFilters.some((filter) => !covers(filter, message.subject))
    ? { ...verdict, detail: 'The consumer once had another subject. It skipped this message if it passed it then.' }
    : verdict;
}

/** `stored` is the message in the stream that this consumer reads. */
async function storedVerdict(
  search: Search,
  handler: Handler,
  message: Candidate,
  state: ConsumerState,
  stream: StreamState,
  stored: Pick<MessageHead, 'sequence' | 'storedAt'>,
): Promise<Verdict> {
  let standing = standingOf(state, stream, stored);
  if (standing === 'undelivered' && state.paused) return { state: standing, ...PAUSED };
  if (standing !== 'unsettled' && standing !== 'in-window') return VERDICTS[standing];
  const position = { ...message, consumer: handler.consumer, storedAt: stored.storedAt };
  const attempts = await readAttempts(search, handler, position);
  const record = attempts === 'corrupt' ? undefined : attempts;
  const isFailure = record?.record.error !== undefined && !record.record.verdict;
  const isRetry = isFailure && (await handler.retries!.find(record)) !== undefined;
  if (standing === 'in-window' && !(isRetry && isStillWaiting(record, state))) {
    // Other kinds retry messages that they have acked, so their records do not account for the unsettled ones.
    const retries = handler.kind === 'shared' ? () => waitingForRetry(search, handler, state) : undefined;
    standing = await decideInWindow(search, state, stream, stored.sequence, retries);
  }
  if (!attempts || standing === 'settled') return VERDICTS[standing];
  if (isFailure && !isRetry) return record.writtenAt < Date.parse(state.created) ? BEFORE_CREATION : VERDICTS[standing];
  // The record of a hand-back stays behind if the consumer is reset, so it does not prove that the message is unsettled.
  if (standing === 'in-window' && record && !record.record.error) return VERDICTS[standing];
  const verdict = attemptVerdict(search, handler, attempts);
  return isRetry && state.paused ? { ...verdict, ...PAUSED } : verdict;
}

/** Returns the state of a message that has left its stream. */
function removedVerdict(state: ConsumerState, message: Candidate): Verdict {
  const { origin } = message;
  if (!origin || isOfEarlierStream(origin, message)) return unknown('Its stream has been deleted or recreated.');
  if (startsAfter(state, message)) return BEFORE_START;
  const wasAwaited = origin.config.retention !== 'limits' && Date.parse(state.created) <= storedAtOf(message);
  if (wasAwaited && !dropsMessages(origin.config)) return SETTLED;
  return unknown('It has left its stream, and the server does not record whether this handler had settled it.');
}

/** Each instance has a consumer of its own. The least advanced one decides. */
async function broadcastVerdict(search: Search, { states }: Handler, message: Candidate): Promise<Verdict> {
  const receivers = message.place === 'stream' ? states.filter((state) => !startsAfter(state, message)) : [];
  if (receivers.length === 0) return unknown('It is a broadcast, and no running instance has a record of it.');
  const standings: Standing[] = [];
  for (const state of receivers) {
    const standing = standingOf(state, message.origin!, message);
    const isOpen = standing === 'in-window';
    standings.push(isOpen ? await decideInWindow(search, state, message.origin!, message.sequence) : standing);
  }
  const order: Standing[] = ['undelivered', 'unsettled', 'in-window', 'settled'];
  const least = order.find((standing) => standings.includes(standing))!;
  const settled = standings.filter((standing) => standing === 'settled').length;
  const retries = least === 'unsettled' ? ' Their retries are not recorded.' : '';
  const detail = `It is a broadcast, which ${settled} of ${receivers.length} instances are known to have settled.${retries}`;
  return { state: VERDICTS[least].state, detail };
}
