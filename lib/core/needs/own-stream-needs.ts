import type { NewStream, StreamState } from '../../broker/broker.js';
import { withoutUndefined } from '../../util/check.js';
import type { InternalStreamOptions } from '../config/internal-streams.js';
import type { OwnStream } from '../storage/own-stream.js';
import { hasSize, withSize } from '../topology/stream-creation.js';
import { type Access, onStream, type StreamAction } from './grants.js';
import type { Needs, StreamNeed } from './needs.js';

/** Workers keep writing between the reading of a stream's size and the change of its limit. */
const GROWTH_DURING_UPDATE = 1.1;

/** A stream or bucket that the service keeps for itself, apart from what the options and the user's streams decide. */
export interface OwnStreamUse extends Pick<StreamNeed, 'purpose' | 'probes' | 'isOnDemand' | 'essentials'> {
  readonly stream: OwnStream;
  /** What each role does with it, besides what a worker needs to set it up. */
  readonly access: Access<StreamAction>;
  /** The shortest time for which the stream must keep messages, in nanoseconds. */
  readonly maxAge?: number;
  /** Limits from options that replace the stream's current ones. Without them, it keeps what an operator has set. */
  readonly limits?: (Pick<NewStream, 'max_age' | 'max_msgs' | 'max_bytes'> & { sizeOption: string }) | undefined;
}

/** Returns what is needed for an internal stream that serves the handlers of the user's streams `served`. */
export function ownStreamNeeds(options: InternalStreamOptions, use: OwnStreamUse, served: readonly NewStream[]): Needs {
  const { stream, access, maxAge, essentials, limits: { sizeOption, ...limits } = {}, ...described } = use;
  const hasOwnSize = hasSize(limits);
  const chosen = { ...limits, ...chosenFields(options), ...(hasOwnSize && limits) };
  const internal = internalStreamNeed(options, { ...stream.base, ...(maxAge && { max_age: maxAge }) }, served, chosen);
  const need: StreamNeed = {
    ...described,
    ...internal,
    essentials: { ...internal.essentials, ...essentials },
    ...(hasOwnSize && { sizeOption: sizeOption! }),
    own: stream,
  };
  const wantedOn = (present: StreamState): NewStream => {
    const wanted = need.wantedOn(present);
    const { max_age: age } = present.config;
    if (maxAge && age > 0 && age < maxAge) wanted.max_age = maxAge;
    // The server then chooses the longest usual window that `max_age` and its own limit allow.
    if (wanted.max_age !== undefined && wanted.max_age !== age) wanted.duplicate_window = 0;
    return wanted;
  };
  const setUp = onStream(need.config, { worker: ['inspect'], 'provisioning worker': ['manage'] });
  return { streams: [{ ...need, wantedOn }], consumers: [], grants: [...setUp, ...onStream(need.config, access)] };
}

/** Applies `internalStreams` to the base configuration. What it leaves open follows the user's streams `served`. */
export function internalStreamNeed(
  options: InternalStreamOptions,
  base: NewStream,
  served: readonly NewStream[],
  chosen: Partial<NewStream> = chosenFields(options),
): Omit<StreamNeed, 'purpose'> {
  const followed = followedFields(served);
  const { name, subjects, retention = 'limits', max_msgs_per_subject: history = -1 } = base;
  const config = { ...base, ...followed, ...chosen };
  return {
    config: hasSize(config) ? withSize(config, config.max_bytes!) : config,
    sizeOption: '`internalStreams.maxBytes`',
    leeway: { window: true, memory: served.every(({ storage }) => storage === 'memory') },
    essentials: withoutUndefined({
      subjects,
      retention,
      max_msgs_per_subject: history,
      deny_delete: false,
      no_ack: false,
    }),
    wantedOn: (present) => {
      const { num_replicas: replicas } = present.config;
      // An operator may have asked for more replicas, so only an option lowers them.
      const wanted: NewStream = { name, num_replicas: Math.max(replicas, followed.num_replicas), ...chosen };
      return { ...wanted, ...(hasSize(wanted) && { discard: 'new' }), ...limitsThatWouldDrop(present, wanted) };
    },
  };
}

/** Returns the replicas and the placement of the most replicated stream. */
export function followedFields(streams: readonly NewStream[]): Pick<NewStream, 'placement'> & { num_replicas: number } {
  const replicas = Math.max(1, ...streams.map(({ num_replicas: count = 1 }) => count));
  const { placement } = streams.find(({ num_replicas: count = 1 }) => count === replicas) ?? {};
  return { num_replicas: replicas, ...placementField(placement) };
}

/** Returns the stream's present limits where the wanted ones are so low that the server would delete old messages. */
export function limitsThatWouldDrop({ bytes, messages, config }: StreamState, wanted: NewStream): Partial<NewStream> {
  const wouldDrop = (field: 'max_bytes' | 'max_msgs', used: number): boolean => {
    const limit = wanted[field] ?? -1;
    return limit > 0 && used > limit && (config[field] < 0 || config[field] > limit);
  };
  return {
    ...(wouldDrop('max_bytes', bytes * GROWTH_DURING_UPDATE) && { max_bytes: config.max_bytes }),
    ...(wouldDrop('max_msgs', messages) && { max_msgs: config.max_msgs }),
  };
}

export function chosenFields({ maxBytes, storage, replicas, placement }: InternalStreamOptions): Partial<NewStream> {
  return withoutUndefined({ max_bytes: maxBytes, storage, num_replicas: replicas, ...placementField(placement) });
}

function placementField({ cluster, tags }: InternalStreamOptions['placement'] = {}): Pick<NewStream, 'placement'> {
  if (!cluster && !tags?.length) return {};
  return { placement: withoutUndefined({ cluster: cluster || undefined, tags }) as NewStream['placement'] };
}
