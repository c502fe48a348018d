import type { Clock } from '../../util/clock.js';
import { formatDuration } from '../../util/duration.js';
import { messageOf } from '../../util/error-text.js';
import type { Delivery, Outcome } from '../delivery/delivery.js';
import { logField } from '../logging/log-entry.js';
import { POSTPONED_SINCE } from '../retries/attempt-history.js';

/** A warning names only one message, so a sample is enough. */
const MAX_MESSAGES = 100;
/** A message that has not failed again this long after its retry was due has gone to another worker. */
const FORGET_AFTER = 60_000;

interface Postponed {
  /** The time from the first to the latest failure that used no attempt. */
  readonly duration: number;
  readonly expiresAt: number;
  readonly subject: string;
  readonly error: string;
}

/** Remembers the messages whose retries use no attempt. No dead letter will ever report them, so the health check does. */
export class Postponements {
  /** By consumer, and then by sequence. */
  private readonly consumers = new Map<string, Map<number, Postponed>>();

  constructor(private readonly clock: Clock) {}

  note(delivery: Delivery, outcome: Outcome): void {
    if (outcome.kind === 'retry' && !outcome.error) return;
    if (outcome.kind === 'retry' && outcome.spendAttempt === false) this.add(delivery, outcome.error!, outcome.delay);
    else if (this.consumers.size > 0) this.remove(delivery.consumer, delivery.sequence);
  }

  /** Returns one warning for each consumer with a message that has been retried like that for `limit` milliseconds. */
  warnings(limit: number): string[] {
    return [...this.consumers.keys()].flatMap((consumer) => {
      const [longest] = [...this.current(consumer)].sort(([, a], [, b]) => b.duration - a.duration);
      if (!longest || longest[1].duration < limit) return [];
      const [sequence, { subject, error }] = longest;
      return (
        `Consumer ${consumer} has retried ${subject} (sequence ${sequence}) for over ${formatDuration(limit)} ` +
        `without using an attempt. The last error: ${error}`
      );
    });
  }

  private add(delivery: Delivery, error: Error, delay: number): void {
    const { consumer, sequence, subject } = delivery;
    const now = this.clock.now();
    const messages = this.current(consumer);
    if (messages.size >= MAX_MESSAGES && !messages.has(sequence)) return;
    messages.set(sequence, {
      duration: now - (POSTPONED_SINCE.get(delivery) ?? now),
      expiresAt: now + delay + FORGET_AFTER,
      subject: logField(subject),
      error: logField(messageOf(error)),
    });
    this.consumers.set(consumer, messages);
  }

  private remove(consumer: string, sequence: number): void {
    const messages = this.consumers.get(consumer);
    if (messages?.delete(sequence) && messages.size === 0) this.consumers.delete(consumer);
  }

  private current(consumer: string): Map<number, Postponed> {
    const now = this.clock.now();
    const messages = this.consumers.get(consumer) ?? new Map<number, Postponed>();
    for (const [sequence, { expiresAt }] of messages) if (expiresAt < now) this.remove(consumer, sequence);
    return messages;
  }
}
