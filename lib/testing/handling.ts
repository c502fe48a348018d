import type { DeadLetterReason, Delivery, Outcome } from '../core/delivery/delivery.js';

/** What happened to one message in one handler. */
export interface Handling {
  /** The handler's service. It is set only if applications share a broker. */
  service?: string;
  /** The handler, as `Controller.method`. */
  handler: string;
  /** The name of the handler's consumer. */
  consumer: string;
  /** The message's subject. */
  subject: string;
  /** The message's id. */
  id: string;
  /** The stream that holds the message. */
  stream: string;
  /** The message's sequence in that stream. */
  sequence: number;
  /**
   * - `acked`: the handler succeeded.
   * - `retrying`: the message is delivered again after `delay`.
   * - `dead-lettered`: the message became a dead letter, for `reason`.
   * - `duplicate`: the handler was skipped, by `idempotency` or because the stream already had the id.
   * - `waiting`: there is no outcome yet. The handler is waiting for its `timeout`, or the message is waiting for
   *   others of its key.
   */
  status: 'acked' | 'retrying' | 'dead-lettered' | 'duplicate' | 'waiting';
  /** The number of this attempt, from 1. */
  attempt: number;
  /** Milliseconds until the retry. */
  delay?: number;
  /** Why the message was dead-lettered. */
  reason?: DeadLetterReason;
  /** What the handler, or the pipeline before it, threw. */
  error?: Error;
}

/** @internal */
export function toHandling(handler: string, delivery: Delivery, outcome?: Outcome): Handling {
  const { consumer, subject, id, stream, sequence, attempt } = delivery;
  const base = { handler, consumer, subject, id, stream, sequence, attempt };
  if (!outcome) return { ...base, status: 'waiting' };
  if (outcome.kind === 'ack') return { ...base, status: outcome.duplicate ? 'duplicate' : 'acked' };
  if (outcome.kind === 'terminate')
    return { ...base, status: 'dead-lettered', reason: outcome.reason, error: outcome.error };
  return {
    ...base,
    status: 'retrying',
    delay: outcome.delay,
    ...(outcome.error && { error: outcome.error }),
  };
}
