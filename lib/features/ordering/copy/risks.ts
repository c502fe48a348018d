import { failedWith, type StreamState } from '../../../broker/broker.js';
import { FOLLOWS_NEW_ORIGIN } from '../../sourcing/problems.js';
import { JetStreamConfigurationError } from '../../../core/errors.js';
import { outOfStorage } from '../../../core/storage/pressure.js';
import { WINDOW_CLOSED_METADATA } from '../../../core/topology/names.js';
import { isAtLeast } from '../../../core/topology/server-version.js';
import type { OrderingContext } from '../context.js';
import type { OrderedRoute } from '../options.js';

type Risk = readonly [since: string, fixedIn: string, what: string, applies?: (origin: StreamState) => unknown];

/** The known server faults that affect a partition stream, with the versions that have them. */
const RISKS: readonly Risk[] = [
  ['2.10', '2.10.14', 'stops at a message with a `Nats-Expected-*` header'],
  ['2.10', '2.14', 'can drop a message that it fails to store'],
  ['2.12.8', '2.14', 'drops a message whose `Nats-Msg-Id` an earlier one had'],
  ['2.12', '2.14', 'stops at a delayed message', ({ config }) => config.allow_msg_schedules],
  ['2.10', FOLLOWS_NEW_ORIGIN, 'skips the first messages of a stream that is recreated'],
];

/** A margin for the update that closes a duplicate window, which takes effect after the time that it stores. */
const CLOSING_TIME = 60_000;

/**
 * Returns true if the server may have skipped a message since that time. From 2.14, the server retries a message until
 * it is stored, unless the partition stream treats it as a duplicate.
 */
export function maySkip({ config, serverVersion }: StreamState, since: number): boolean {
  const closedAt = Date.parse(config.metadata?.[WINDOW_CLOSED_METADATA] ?? '');
  return !isAtLeast(serverVersion, '2.14') || config.duplicate_window > 0 || since < closedAt + CLOSING_TIME;
}

export function risksOf(version: string, origin: StreamState): string[] {
  return RISKS.filter(
    ([since, fixedIn, , applies = (): boolean => true]) =>
      isAtLeast(version, since) && !isAtLeast(version, fixedIn) && applies(origin),
  ).map(([, , what]) => what);
}

/**
 * Refuses to create a partition stream on a full server before 2.14. Such a server finds its position in the origin from
 * the last message that it copied, so while it has copied none, it skips each one that it cannot store.
 */
export function refuseCopyWithoutRoom({ pressure }: OrderingContext, label: string, origin: StreamState): void {
  const { refusal } = pressure;
  if (!refusal || origin.config.storage !== 'file' || isAtLeast(origin.serverVersion, '2.14')) return;
  throw new JetStreamConfigurationError(
    `${label}: its partition stream cannot be created now, as nats-server ${origin.serverVersion} would drop the first ` +
      `messages. ${outOfStorage(refusal)}.`,
  );
}

/**
 * Closes the duplicate window, and warns of the remaining risks. It refuses nothing, because the first release lets
 * such a handler start.
 */
export async function reduceRisks(
  context: OrderingContext,
  { label, ordering: { option } }: OrderedRoute,
  copy: StreamState,
  origin: StreamState,
): Promise<void> {
  const { notifier } = context;
  const risks = [...risksOf(copy.serverVersion, origin), ...(await closeDuplicateWindow(context, copy))];
  if (risks.length === 0) return;
  notifier.log(
    'warn',
    `${label}: \`${option}\` has the server copy the stream ${origin.config.name}, and nats-server ${copy.serverVersion} ` +
      `${risks.join('; ')}. That shows in health or as a dead letter. \`${option}.copy: false\` has none of these risks; ` +
      'see docs/ordering-copy.md.',
  );
}

/**
 * Closes the duplicate window of a partition stream that was created before 2.14, because newer servers skip a repeated
 * id within it. Returns the risk if the window cannot be closed.
 */
async function closeDuplicateWindow(
  { broker }: OrderingContext,
  { config, now, serverVersion }: StreamState,
): Promise<string[]> {
  if (!config.duplicate_window || !isAtLeast(serverVersion, '2.14')) return [];
  try {
    const metadata = { ...config.metadata, [WINDOW_CLOSED_METADATA]: new Date(now).toISOString() };
    await broker.updateStream({ name: config.name, duplicate_window: 0, metadata });
    return [];
  } catch (error) {
    if (!failedWith(error, 'denied', 'refused')) throw error;
    return [`drops a reused \`Nats-Msg-Id\` until the duplicate window of ${config.name} is 0 (${error.message})`];
  }
}
