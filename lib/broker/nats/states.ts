import type { ConsumerInfo, StreamInfo, StreamSourceInfo } from '@nats-io/jetstream';
import { NANOS_PER_MILLI } from '../../util/duration.js';
import type { ConsumerState, SourceState, StreamState } from '../broker.js';

export function toStreamState(info: StreamInfo, connected: { readonly serverVersion: string }): StreamState {
  const { config, created, state, sources = [] } = info;
  return {
    config,
    created,
    serverVersion: config.metadata?.['_nats.ver'] ?? connected.serverVersion,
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
    isPulled: info.num_waiting > 0,
    isReplicated: Boolean(info.cluster?.replicas?.length),
    config: info.config,
    settledUpTo: (info.num_ack_pending === 0 ? info.delivered : info.ack_floor).stream_seq,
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
