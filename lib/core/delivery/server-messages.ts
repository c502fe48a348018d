import type { StoredMessage } from '../../broker/broker.js';
import { SCHEDULE_TARGET } from '../../broker/timing-headers.js';
import { isCarrier } from '../topology/names.js';

const MARKER_REASON = 'Nats-Marker-Reason';

/**
 * Returns true for a stored message that is meant for no handler: a delayed message that is not due yet, or the marker
 * that the server writes when a subject's last message expires. Such a message is acked without running.
 */
export function isBookkeeping(message: Pick<StoredMessage, 'subject' | 'headers' | 'data'>): boolean {
  // Headers are parsed on first use, so the cheap tests come first.
  if (isCarrier(message.subject)) return message.headers.has(SCHEDULE_TARGET);
  return message.data.length === 0 && message.headers.has(MARKER_REASON);
}
