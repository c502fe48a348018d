import type { ConsumerState, NewConsumer, NewStream, StreamState } from '../../broker/broker.js';
import type { OwnStream } from '../storage/own-stream.js';
import type { ConsumerPlan } from '../topology/consumers.js';
import type { Leeway } from '../topology/stream-creation.js';
import type { Grant } from './grants.js';

/**
 * What a service, or a part of it, needs on the server. Creating, verifying, printing and granting all read this one
 * description.
 */
export interface Needs {
  readonly streams: readonly StreamNeed[];
  readonly consumers: readonly ConsumerNeed[];
  readonly grants: readonly Grant[];
}

/** A stream, or the stream of a key-value bucket. */
export interface StreamNeed {
  /** The configuration that it is created with. */
  readonly config: NewStream;
  /** What it holds, in a few words. */
  readonly purpose: string;
  /** The option that sets its size. */
  readonly sizeOption: string;
  readonly leeway: Leeway;
  /** The size that it should have if the account requires one, and `config` has none. */
  readonly preferredBytes?: number;
  /** True for a stream of the module's `streams`. */
  readonly isDeclared?: boolean;
  /** True if a service that may create it does so on first use, and not at start. */
  readonly isOnDemand?: boolean;
  /** True if it copies only what its origin stores after it is created, and that position is not known yet. */
  readonly startsAtEnd?: boolean;
  /** Set if the core creates it. Otherwise its feature does, after checks of its own. */
  readonly own?: OwnStream;
  /** Examples of subjects that start-up checks the permission for. */
  readonly probes?: readonly string[];
  /** The fields that the library relies on, and never changes. */
  readonly essentials?: Partial<NewStream>;
  /** Returns the fields that the stream should have, given that it exists in that state. */
  wantedOn(present: StreamState): NewStream;
}

export interface ConsumerNeed {
  readonly stream: string;
  /** The API prefix of the stream's JetStream, if that is not the service's. */
  readonly api?: string | undefined;
  /** The configuration that it is created with. */
  readonly config: NewConsumer;
  /** Who reads it, in a few words. */
  readonly purpose: string;
  /** The consumer name of the handler that gets its messages through it. */
  readonly handler?: string;
  /** Set for a consumer that workers pull from. */
  readonly plan?: ConsumerPlan;
  /** True if a service that may create it does so on first use, and not at start. */
  readonly isOnDemand?: boolean;
  /** How to need fewer such consumers. */
  readonly howToReduce?: string;
  /** Describes how the consumer differs from what is needed. */
  differences(present: ConsumerState): Promise<string[]>;
}

/** What is known about a user's stream, with or without a server. */
export interface StreamOutline extends Pick<StreamState, 'bytes' | 'serverVersion'> {
  readonly config: NewStream;
  /** Unknown if the stream does not exist yet, or if there is no server to ask. */
  readonly lastSequence?: number;
}

/** Joins the parts. Of a stream that several parts need, the entry with the most replicas is kept. */
export function joinNeeds(parts: readonly Partial<Needs>[]): Needs {
  const streams = new Map<string, StreamNeed>();
  for (const need of parts.flatMap((part) => part.streams ?? [])) {
    const { name, num_replicas: replicas = 1 } = need.config;
    if (replicas > (streams.get(name)?.config.num_replicas ?? 0)) streams.set(name, need);
  }
  return {
    streams: [...streams.values()],
    consumers: parts.flatMap((part) => part.consumers ?? []),
    grants: parts.flatMap((part) => part.grants ?? []),
  };
}
