import type { ConsumerState, StoredMessage, StreamState } from '../../broker/broker.js';
import { filtersOf } from '../../core/topology/consumers.js';
import { storedAtOf } from '../../core/topology/stream-time.js';
import type { Search } from './search.js';
import { dropsMessages, hasHoles, isOwnStream } from './streams.js';

/** The most messages past a consumer's ack floor that are read to find out which are unsettled. */
const MAX_WINDOW = 200;

/** What a consumer's counters prove about one message. With `in-window`, it was delivered and may have been settled. */
export type Standing = 'before-start' | 'undelivered' | 'unsettled' | 'in-window' | 'settled';

type Stored = Pick<StoredMessage, 'sequence' | 'storedAt'>;

/** Returns true if the consumer was created to start after the message, or may have been. */
export function startsAfter({ config, created }: ConsumerState, message: Stored): boolean {
  const { deliver_policy: policy = 'all', opt_start_seq: sequence = 0, opt_start_time: time } = config;
  if (policy === 'all' || policy === 'by_start_sequence') return message.sequence < sequence;
  return storedAtOf(message) < Date.parse(time ?? created);
}

/** Returns the standing of a message that the stream still had after the consumer was read. */
export function standingOf(state: ConsumerState, { config, consumers }: StreamState, message: Stored): Standing {
  if (startsAfter(state, message)) return 'before-start';
  if (message.sequence <= state.settledUpTo) return 'settled';
  if (message.sequence > state.deliveredUpTo) return 'undelivered';
  const isRemovedByAck = config.retention === 'workqueue' || (config.retention === 'interest' && consumers === 1);
  return isRemovedByAck ? 'unsettled' : 'in-window';
}

/**
 * Decides a message in the window where it can. The server only counts the unsettled messages there. But the first is
 * one of them, all are if they are as many as the count, and no other is once the count is accounted for.
 *
 * @param readUnsettled Returns more sequences that are known to be unsettled.
 */
export async function decideInWindow(
  search: Search,
  state: ConsumerState,
  stream: StreamState,
  sequence: number,
  readUnsettled?: () => Promise<Set<number>>,
): Promise<Standing> {
  const window = await search.once(`window ${state.stream} ${state.name}`, () => readWindow(search, state, stream));
  if (window?.first === sequence || window?.isAllUnsettled) return 'unsettled';
  const unsettled = new Set([...(window ? [window.first] : []), ...((await readUnsettled?.()) ?? [])]);
  if (unsettled.has(sequence)) return 'unsettled';
  return unsettled.size === state.unsettled ? 'settled' : 'in-window';
}

/** Returns `undefined` if the stream may have removed an unsettled message, which leaves the counters out of date. */
async function readWindow(
  search: Search,
  state: ConsumerState,
  stream: StreamState,
): Promise<{ first: number; isAllUnsettled: boolean } | undefined> {
  const { config, settledUpTo, deliveredUpTo, unsettled } = state;
  const [filter, ...otherFilters] = filtersOf(config);
  const startsAtSequence = ['all', 'by_start_sequence'].includes(config.deliver_policy ?? 'all');
  if (otherFilters.length > 0 || (settledUpTo === 0 && !startsAtSequence)) return undefined;
  const floor = Math.max(settledUpTo, (config.opt_start_seq ?? 1) - 1);
  // An operator can purge or delete from any stream, but that shows only where nothing else removes messages.
  const isLossy = dropsMessages(stream.config) || isKeptAfterAck(stream);
  if (isLossy && stream.firstSequence > Math.max(floor, 1)) return undefined;

  const next = async (after: number): Promise<number> => {
    const head = await search.broker.readHead(state.stream, { next_by_subj: filter!, seq: after + 1 });
    search.spend(head?.size ?? 0);
    return head?.sequence ?? Infinity;
  };
  const first = await next(floor);
  if (first > deliveredUpTo || (first > floor + 1 && (await mayHaveLostFirst(search, state, stream)))) return undefined;
  if (isLossy && hasHoles(stream)) return first === floor + 1 ? { first, isAllUnsettled: false } : undefined;
  if (deliveredUpTo - first + 1 === unsettled) return { first, isAllUnsettled: true };
  if (unsettled > MAX_WINDOW) return { first, isAllUnsettled: false };
  let count = 0;
  for (let at = first; at <= deliveredUpTo; at = await next(at)) {
    if (++count > unsettled || (count > 1 && search.isSpent)) return { first, isAllUnsettled: false };
  }
  return { first, isAllUnsettled: count === unsettled };
}

/** Returns true if the first unsettled message may have been acked and removed since the consumer was read. */
async function mayHaveLostFirst({ broker }: Search, state: ConsumerState, stream: StreamState): Promise<boolean> {
  if (isKeptAfterAck(stream)) return false;
  const consumers = await broker.consumers(state.stream, () => false);
  return consumers.find(({ name }) => name === state.name)?.settledUpTo !== state.settledUpTo;
}

/** Workers purge what they have settled from a partition stream. */
function isKeptAfterAck({ config }: StreamState): boolean {
  return config.retention === 'limits' && !isOwnStream(config.name);
}
