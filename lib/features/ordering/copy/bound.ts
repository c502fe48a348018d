import { ApiCode, type Broker, failedWith, type NewStream, type StreamState } from '../../../broker/broker.js';
import { raiseReplicas } from '../../../core/storage/replicas.js';
import { isAtLeast } from '../../../core/topology/server-version.js';
import { createStreamIfMissing } from '../../../core/topology/streams.js';
import type { OrderingContext } from '../context.js';
import type { OrderedRoute } from '../options.js';

// A partition stream's bound is `max_bytes` with `discard: 'new'`. The server then refuses the next message, leaves it
// in the origin, and tries it again every two seconds.

const MIB = 1024 * 1024;
const SMALLEST_DEFAULT = 16 * MIB;
const LARGEST_DEFAULT = 256 * MIB;
/** By default, the copy may add this share to the storage that its origin uses when the copy is created. */
const SHARE_OF_ORIGIN = 0.25;
/** The copy always keeps its newest message, so it needs room for two of the largest, and for the server's headers. */
const LARGEST_MESSAGES_HELD = 3;
const NOT_RESERVABLE = [ApiCode.storageNotReservable, ApiCode.memoryNotReservable, ApiCode.noSuitablePeers];

/** Returns the partition stream's bound in bytes, which is `Infinity` if it has none. */
export function boundOf({ config }: StreamState): number {
  return config.max_bytes > 0 && config.discard === 'new' ? config.max_bytes : Infinity;
}

/**
 * Returns true if the server holds back a message that the bound refuses, and all that follow it. Before 2.14, a
 * replicated stream drops it. 2.11 lets a smaller message overtake it, and 2.12 can also take the retry for a duplicate.
 * Before 2.10.5, the server accepts a message that nearly fits, and deletes the oldest one for it.
 */
function canHoldBack({ serverVersion }: Broker, replicas: number): boolean {
  if (isAtLeast(serverVersion, '2.14')) return true;
  return replicas <= 1 && isAtLeast(serverVersion, '2.10.5') && !isAtLeast(serverVersion, '2.11');
}

/** Returns the bound that the options ask for, if they do, raised to what the largest messages need. */
function askedBound(broker: Broker, { ordering: { maxBytes } }: OrderedRoute): number | undefined {
  return maxBytes && Math.max(maxBytes, smallestBound(broker));
}

function smallestBound({ maxPayload }: Broker): number {
  return LARGEST_MESSAGES_HELD * maxPayload;
}

/** Creates the partition stream with its bound. A default bound shrinks to what the server can reserve. */
export async function createBoundedCopy(
  context: OrderingContext,
  route: OrderedRoute,
  config: NewStream,
  origin: StreamState,
): Promise<unknown> {
  const { broker } = context;
  const asked = askedBound(broker, route);
  if (asked === Infinity || !canHoldBack(broker, config.num_replicas ?? 1))
    return createStreamIfMissing(broker, config);
  const create = (bytes: number): Promise<unknown> =>
    createStreamIfMissing(broker, { ...config, max_bytes: bytes, discard: 'new' });
  if (asked) return explainingRefusal(route, create(asked));
  const share = Math.min(origin.bytes * SHARE_OF_ORIGIN, LARGEST_DEFAULT);
  const smallest = smallestBound(broker);
  for (let bytes = Math.max(share, SMALLEST_DEFAULT, smallest); bytes >= smallest; bytes /= 2) {
    try {
      // A server that is reserved to its last byte refuses every new stream, and limits are usually round numbers.
      return await create(Math.floor(bytes) - 1);
    } catch (error) {
      if (!failedWith(error, ...NOT_RESERVABLE, ApiCode.maxBytesTooLarge)) throw error;
    }
  }
  const created = await createStreamIfMissing(broker, config);
  warnOfNoBound(context, route, config.name);
  return created;
}

/** Raises the partition stream's replicas. A default bound is removed if the server cannot reserve it for each one. */
export async function raiseCopyReplicas(
  context: OrderingContext,
  route: OrderedRoute,
  copy: StreamState,
  replicas: number,
): Promise<void> {
  const { broker } = context;
  try {
    await raiseReplicas(broker, copy.config, replicas);
  } catch (error) {
    if (askedBound(broker, route) || boundOf(copy) === Infinity || !failedWith(error, ...NOT_RESERVABLE)) throw error;
    await broker.updateStream({ name: copy.config.name, max_bytes: -1, num_replicas: replicas });
    warnOfNoBound(context, route, copy.config.name);
  }
}

async function explainingRefusal({ ordering }: OrderedRoute, change: Promise<unknown>): Promise<void> {
  try {
    await change;
  } catch (error) {
    if (!failedWith(error, ...NOT_RESERVABLE, ApiCode.maxBytesTooLarge)) throw error;
    const advice = 'Lower that option, remove it, or give JetStream more storage.';
    throw new Error(`the server cannot reserve \`ordered.maxBytes\` (${ordering.maxBytes}). ${advice}`, {
      cause: error,
    });
  }
}

function warnOfNoBound({ notifier }: OrderingContext, { label }: OrderedRoute, name: string): void {
  notifier.log('warn', `${label}: ${name} has no size limit, as the server cannot reserve storage for one.`);
}

/**
 * Raises or removes the bound of a partition stream, which is about to have `replicas` replicas. It never lowers or adds
 * one, because the server deletes the oldest messages of a stream that is above its new limit.
 */
export async function updateBound(
  { broker, notifier }: OrderingContext,
  route: OrderedRoute,
  copy: StreamState,
  replicas: number,
): Promise<void> {
  const { name, num_replicas: presentReplicas } = copy.config;
  const present = boundOf(copy);
  const asked = askedBound(broker, route);
  const isSafe = canHoldBack(broker, Math.max(replicas, presentReplicas));
  const wanted = isSafe ? (asked ?? present) : Infinity;
  if (wanted > present)
    await explainingRefusal(route, broker.updateStream({ name, max_bytes: wanted === Infinity ? -1 : wanted }));
  if (!isSafe && (asked ?? present) < Infinity) {
    const why = `nats-server ${broker.serverVersion} could drop the messages that a limit holds back`;
    notifier.log('warn', `${route.label}: ${name} has no size limit, because ${why}. Upgrade to 2.14.`);
  } else if (wanted < present) {
    notifier.log(
      'warn',
      `${route.label}: \`ordered.maxBytes\` is not applied, because a lower limit could delete messages from ${name}. ` +
        `Pause the publishers until the stream is smaller, and run \`nats stream edit ${name} --discard new --max-bytes ${wanted}\`.`,
    );
  }
}
