import type { DeadLetterReason, Delivery, Outcome } from '../delivery/delivery.js';
import type { Failed } from '../storage/dead-letter-store.js';
import { formatDuration } from '../util/duration.js';
import { messageOf } from '../util/error-text.js';
import { show } from '../util/text.js';
import type { Route } from './route.js';
import type { Services } from './services.js';

/** With no outcome, the message was put aside to wait for others of its key. */
export function tellOutcome(services: Services, route: Route, held: Delivery, outcome: Outcome | undefined): void {
  services.onOutcome?.(route, held, outcome);
  if (outcome) services.telemetry?.settled(route.consumer, outcome);
  if (outcome?.kind !== 'retry' || !outcome.error) return;
  const what = `${route.label} failed on ${held.subject} (sequence ${held.sequence}, attempt ${held.attempt})`;
  services.notifier.log(
    'warn',
    `${what}, and is retried in ${formatDuration(outcome.delay)}: ${outcome.error.message}`,
  );
}

export async function storeDeadLetter(
  services: Services,
  failed: Failed,
  reason: DeadLetterReason,
  error: Error,
): Promise<void> {
  let isNew: unknown;
  try {
    isNew = await services.deadLetters.add(failed, reason, error);
  } catch (cause) {
    throw new Error(`A dead letter could not be stored, so its message is kept: ${messageOf(cause)}.`, {
      cause,
    });
  }
  if (isNew) announce(services, failed, reason, error);
}

export function announce(
  { notifier, telemetry }: Services,
  failed: Failed,
  reason: DeadLetterReason,
  error: Error,
  parkedKey?: string,
): void {
  const { consumer, subject, sequence } = failed;
  const parked = parkedKey === undefined ? '' : `, and its key ${show(parkedKey)} is parked`;
  notifier.log(
    'error',
    `${subject} (sequence ${sequence}) is a dead letter of ${consumer}${parked}, ${reason}: ${error.message}`,
  );
  telemetry?.deadLettered(consumer, reason);
  notifier.emit('deadLetter', { consumer, subject, sequence, reason, error });
}
