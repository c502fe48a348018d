import type { Broker, NewStream, StreamState } from '../../../broker/broker.js';
import type { StreamNeed, StreamOutline } from '../../../core/needs/needs.js';
import { isAtLeast } from '../../../core/topology/server-version.js';
import { isSizeRefusal } from '../../../core/topology/stream-creation.js';
import { createStreamIfMissing, updateOwnStream, updateStream } from '../../../core/topology/streams.js';
import { clamp } from '../../../util/duration.js';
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

/** Returns the partition stream's bound in bytes, which is `Infinity` if it has none. */
export function boundOf({ config }: StreamState): number {
  return config.max_bytes > 0 && config.discard === 'new' ? config.max_bytes : Infinity;
}

/**
 * Returns true if the server holds back a message that the bound refuses, and all that follow it. Before 2.14, a
 * replicated stream drops it. 2.11 lets a smaller message overtake it, and 2.12 can also take the retry for a duplicate.
 * Before 2.10.5, the server accepts a message that nearly fits, and deletes the oldest one for it.
 */
function canHoldBack(serverVersion: string, replicas: number): boolean {
  if (isAtLeast(serverVersion, '2.14')) return true;
  return replicas <= 1 && isAtLeast(serverVersion, '2.10.5') && !isAtLeast(serverVersion, '2.11');
}

/** Only a client of the stream's own server learns the patch version of a 2.10, so others trust the bound that it set. */
function holdsBack(copy: StreamState, replicas: number): boolean {
  return canHoldBack(
    copy.serverVersion === '2.10' && boundOf(copy) < Infinity ? '2.10.5' : copy.serverVersion,
    replicas,
  );
}

/** Returns the bound that the options ask for, if they do, raised to what the largest messages need. */
function askedBound({ broker, settings }: OrderingContext, { ordering }: OrderedRoute): number | undefined {
  const maxBytes = ordering.maxBytes ?? settings.internalStreams.maxBytes;
  return maxBytes && Math.max(maxBytes, smallestBound(broker));
}

function optionOf({ settings }: OrderingContext, { ordering }: OrderedRoute): string {
  const isShared = ordering.maxBytes === undefined && settings.internalStreams.maxBytes !== undefined;
  return isShared ? '`internalStreams.maxBytes`' : `\`${ordering.option}.maxBytes\``;
}

/** With no server to ask, `max_payload` is taken to be the usual one. */
function smallestBound({ maxPayload }: Broker): number {
  return LARGEST_MESSAGES_HELD * (maxPayload || MIB);
}

/** Returns the bound of a new partition stream, and how it may change to fit the server. */
export function boundFor(
  context: OrderingContext,
  route: OrderedRoute,
  origin: StreamOutline,
  replicas: number,
): { bound: number; minBytes: number | undefined } & Pick<StreamNeed, 'sizeOption' | 'preferredBytes'> {
  const asked = askedBound(context, route);
  const smallest = smallestBound(context.broker);
  // A server that is reserved to its last byte refuses every new stream, and limits are usually round numbers.
  const usual =
    Math.floor(Math.max(clamp(origin.bytes * SHARE_OF_ORIGIN, SMALLEST_DEFAULT, LARGEST_DEFAULT), smallest + 1)) - 1;
  return {
    bound: canHoldBack(origin.serverVersion, replicas) ? (asked ?? usual) : Infinity,
    minBytes: asked ? undefined : smallest,
    sizeOption: optionOf(context, route),
    preferredBytes: Math.min(asked ?? Infinity, LARGEST_DEFAULT),
  };
}

/** Creates the partition stream. A default bound shrinks to what the server can reserve, or is left out. */
export async function createBoundedCopy(
  context: OrderingContext,
  route: OrderedRoute,
  { leeway }: StreamNeed,
  config: NewStream,
): Promise<void> {
  const { broker, notifier } = context;
  try {
    await createStreamIfMissing(broker, config, leeway);
  } catch (error) {
    if (!isSizeRefusal(error) || config.max_bytes === undefined) throw error;
    if (leeway.minBytes === undefined) throw cannotReserve(context, route, error);
    await createStreamIfMissing(broker, { ...config, max_bytes: undefined, discard: undefined }, leeway);
  }
  const copy = await broker.stream(config.name);
  if (!copy || config.max_bytes === undefined) return;
  if (boundOf(copy) === Infinity) warnOfNoBound(context, route, config.name);
  else if (boundOf(copy) < smallestBound(broker)) {
    const effect = `A message above ${Math.floor(boundOf(copy) / LARGEST_MESSAGES_HELD)} bytes can stall it`;
    notifier.log(
      'warn',
      `${route.label}: the account leaves only ${boundOf(copy)} bytes for ${config.name}. ${effect}.`,
    );
  }
}

/**
 * Returns the `max_bytes` that a partition stream with that many replicas should change to, if any. A bound is never
 * lowered or added, because the server deletes the oldest messages of a stream that is above its new limit.
 */
export function raisedBound(
  context: OrderingContext,
  route: OrderedRoute,
  copy: StreamState,
  replicas: number,
): number | undefined {
  const present = boundOf(copy);
  const wanted = holdsBack(copy, replicas) ? (askedBound(context, route) ?? present) : Infinity;
  if (wanted <= present) return undefined;
  return wanted === Infinity ? -1 : wanted;
}

/** Applies the need to the partition stream. A default bound is removed if the server cannot reserve it for each replica. */
export async function updateCopy(
  context: OrderingContext,
  route: OrderedRoute,
  need: StreamNeed,
  copy: StreamState,
): Promise<void> {
  const { broker } = context;
  const wanted = need.wantedOn(copy);
  try {
    const { max_bytes: bytes = boundOf(copy) } = await updateOwnStream(broker, copy.config, wanted);
    warnOfBound(context, route, copy, bytes > 0 ? bytes : Infinity, holdsBack(copy, wanted.num_replicas!));
  } catch (error) {
    const { cause } = error as Error;
    if (!isSizeRefusal(cause) || boundOf(copy) === Infinity) throw error;
    if (askedBound(context, route)) throw cannotReserve(context, route, cause);
    await updateStream(broker, copy.config, { ...wanted, max_bytes: -1 });
    warnOfNoBound(context, route, wanted.name);
  }
}

function warnOfBound(
  context: OrderingContext,
  route: OrderedRoute,
  copy: StreamState,
  bound: number,
  isSafe: boolean,
): void {
  const { name } = copy.config;
  const warn = (text: string): void => context.notifier.log('warn', `${route.label}: ${text}`);
  const asked = askedBound(context, route);
  const risk = `nats-server ${copy.serverVersion} could drop the messages that a limit holds back`;
  if (!isSafe && bound < Infinity) {
    warn(
      `the account requires a size limit for ${name}, and ${risk}. Upgrade to 2.14, or set \`${route.ordering.option}.copy: false\`.`,
    );
  } else if (!isSafe && (asked ?? boundOf(copy)) < Infinity) {
    warn(`${name} has no size limit, because ${risk}. Upgrade to 2.14.`);
  } else if (isSafe && asked && asked < bound) {
    warn(
      `${optionOf(context, route)} is not applied, because a lower limit could delete messages from ${name}. ` +
        `Pause the publishers until the stream is smaller, and run \`nats stream edit ${name} --discard new --max-bytes ${asked}\`.`,
    );
  }
}

function cannotReserve(context: OrderingContext, route: OrderedRoute, cause: unknown): Error {
  const advice = 'Lower that option, remove it, or give JetStream more storage.';
  const size = `${optionOf(context, route)} (${askedBound(context, route)})`;
  return new Error(`the server cannot reserve ${size}. ${advice}`, { cause });
}

function warnOfNoBound({ notifier }: OrderingContext, { label }: OrderedRoute, name: string): void {
  notifier.log('warn', `${label}: ${name} has no size limit, as the server cannot reserve storage for one.`);
}
