import type { ConsumerInfo, StreamInfo, StreamSourceInfo } from '@nats-io/jetstream';
import type { ServerInfo } from '@nats-io/transport-node';
import { NANOS_PER_MILLI } from '../../util/duration.js';
import type { ConsumerState, SourceState, StreamState } from '../broker.js';

/** Converts the server's answer. `connected` describes the server that the client is connected to. */
export function toStreamState(info: StreamInfo, connected: ServerInfo | undefined): StreamState {
  const { config, created, state, sources = [] } = info;
  return {
    config,
    created,
    ...locate(info, connected),
    now: Date.parse(info.ts!),
    messages: state.messages,
    bytes: state.bytes,
    consumers: state.consumer_count,
    firstSequence: state.first_seq,
    lastSequence: state.last_seq,
    firstStoredAt: state.messages > 0 ? timeOf(state.first_ts) : undefined,
    lastStoredAt: timeOf(state.last_ts),
    sourceLag: sources.reduce((sum, { lag }) => sum + lag, 0),
    sourceError: sources.find(({ error }) => error)?.error?.description,
    origins: (info.mirror ? [info.mirror] : sources).map(toSourceState),
  };
}

function locate(info: StreamInfo, connected: ServerInfo | undefined): Pick<StreamState, 'serverVersion' | 'link'> {
  // Servers report their version in a stream's metadata since 2.11.
  const serverVersion = info.config.metadata?.['_nats.ver'] ?? '2.10';
  if (!connected || !info.cluster) return { serverVersion, link: 'possible' };
  const { name, leader } = info.cluster;
  const theirs = clusterOf(name, leader);
  const ours = clusterOf(connected.cluster, connected.server_name);
  if (theirs === ours && leader === connected.server_name) return { serverVersion: connected.version, link: 'none' };
  if (name && name === connected.cluster) return { serverVersion, link: 'none' };
  const mayBeGateway = theirs && ours && domainOf(info) === domainOf(connected);
  return { serverVersion, link: mayBeGateway ? 'possible' : 'certain' };
}

/** A leaf node that is not in a cluster reports its own name as that of its cluster. */
function clusterOf(cluster: string | undefined, server: string | undefined): string | undefined {
  return cluster && cluster !== server ? cluster : undefined;
}

/** The client's types leave this field out. */
function domainOf(info: StreamInfo | ServerInfo): string | undefined {
  return (info as { domain?: string }).domain;
}

function toSourceState({ active, error, ...source }: StreamSourceInfo): SourceState {
  return { ...source, silence: active < 0 ? Infinity : active / NANOS_PER_MILLI, error: error?.description };
}

export function toConsumerState(info: ConsumerInfo): ConsumerState {
  return {
    stream: info.stream_name,
    name: info.name,
    created: info.created,
    lag: info.num_pending,
    unsettled: info.num_ack_pending,
    deliveredUpTo: info.delivered.stream_seq,
    deliveries: info.delivered.consumer_seq,
    now: Date.parse(info.ts!),
    lastDeliveryAt: lastActive(info.delivered),
    lastSettledAt: lastActive(info.ack_floor),
    paused: info.paused === true,
    resumedAt: info.paused ? undefined : timeOf(info.config.pause_until ?? ''),
    isPulled: info.num_waiting > 0,
    isReplicated: Boolean(info.cluster?.replicas?.length),
    config: info.config,
    settledUpTo: (info.num_ack_pending === 0 ? info.delivered : info.ack_floor).stream_seq,
    ackFloor: info.ack_floor.stream_seq,
  };
}

/** The client types `last_active` as nanoseconds, but the server sends a date. */
function lastActive({ last_active: time }: ConsumerInfo['delivered']): number {
  return time ? new Date(time).getTime() : 0;
}

/** Returns milliseconds, or `undefined` for "never", which the server writes as the year 1 or 1970. */
function timeOf(date: string): number | undefined {
  const time = Date.parse(date);
  return time > 0 ? time : undefined;
}
