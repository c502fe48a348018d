import type { StreamConfig, StreamState } from '../../broker/broker.js';

/** Returns true for a stream or a bucket that the library keeps for itself. */
export function isOwnStream(name: string): boolean {
  return /^(KV_)?njs1-/.test(name);
}

/** Returns when the stream began, in milliseconds. An older message belongs to an earlier stream of that name. */
export function beginningOf({ created, firstStoredAt = Infinity }: StreamState): number {
  // A restart of an older server can move `created` forward.
  return Math.min(Date.parse(created), firstStoredAt);
}

/** Returns true if a message is missing between the stream's first and its last. */
export function hasHoles({ messages, firstSequence, lastSequence }: StreamState): boolean {
  return messages > 0 && messages < lastSequence - firstSequence + 1;
}

/** Returns true if the stream can remove a message that a consumer has not settled. */
export function dropsMessages(config: StreamConfig): boolean {
  const limits = [config.max_age, config.max_msgs_per_subject];
  if (config.discard !== 'new') limits.push(config.max_msgs, config.max_bytes);
  return limits.some((limit) => limit > 0) || config.allow_msg_ttl === true;
}

/** Returns true if the stream still has every message that it has stored from that time on. */
export function keepsAllSince(stream: StreamState, time: number): boolean {
  return !hasHoles(stream) && (stream.messages === stream.lastSequence || time > (stream.firstStoredAt ?? Infinity));
}
