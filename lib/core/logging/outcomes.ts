import type { DeadLetterReason, Delivery, Outcome } from '../delivery/delivery.js';
import { type HeldMessage, messageId } from '../delivery/held-message.js';
import type { JetStreamFailureInfo } from '../../options/types.js';
import type { Failed } from '../../features/dead-letters/store.js';
import { currentContext, runInContext } from '../../util/async-context.js';
import { formatDuration } from '../../util/duration.js';
import { messageOf } from '../../util/error-text.js';
import { show } from '../../util/text.js';
import { type LogDetails, logField } from './log-entry.js';
import type { Route } from '../runtime/route.js';
import type { Services } from '../runtime/services.js';

/** A held message, or a stored one that a bound consumer gave up on. */
type Known = Failed & Partial<Pick<HeldMessage, 'id' | 'ordering' | 'context' | 'backlogId'>>;

/** With no outcome, the message was put aside to wait for others of its key. */
export function tellOutcome(services: Services, route: Route, held: Delivery, outcome: Outcome | undefined): void {
  services.onOutcome?.(route, held, outcome);
  if (outcome) services.telemetry?.settled(route.consumer, outcome);
  if (outcome?.kind === 'retry' && outcome.error) tellRetry(services, route, held, outcome.error, outcome.delay);
}

function tellRetry({ notifier, settings }: Services, { label }: Route, held: Known, error: Error, delay: number): void {
  runInContext(held.context, () => {
    const info = infoOf(label, held);
    const text = `${label} failed on ${nameOf(info)}, and is retried in ${formatDuration(delay)}`;
    const onRetry = settings.logging?.onRetry;
    notifier.logUnlessHooked(
      { topic: 'retry', level: 'warn', text, error, fields: { ...fieldsOf(info), delay } },
      onRetry && (() => onRetry(error, { ...info, delay })),
    );
  });
}

/** A batch's call is named by its first message. */
export function tellTimeout(
  { notifier }: Services,
  { label }: Route,
  messages: readonly HeldMessage[],
  timeout: number,
): void {
  runInContext(messages[0]!.context ?? currentContext(), () => {
    const info = infoOf(label, messages[0]!);
    const others = messages.length > 1 ? ` and ${messages.length - 1} more of its batch` : '';
    const text =
      `${label} ran past its timeout of ${formatDuration(timeout)} on ${nameOf(info)}${others}. ` +
      'Its signal is aborted, and the message is held until the handler returns.';
    notifier.logLimited({ topic: 'timeout', level: 'warn', text, fields: { ...fieldsOf(info), timeout } });
  });
}

export async function storeDeadLetter(
  services: Services,
  failed: Known,
  reason: DeadLetterReason,
  error: Error,
): Promise<void> {
  let id: string | undefined;
  try {
    id = await services.deadLetters.add(failed, reason, error);
  } catch (cause) {
    throw new Error(`A dead letter could not be stored, so its message is kept: ${messageOf(cause)}.`, {
      cause,
    });
  }
  if (id !== undefined) announce(services, failed, reason, error, undefined, id);
}

export function announce(
  { notifier, settings, telemetry }: Services,
  failed: Known,
  reason: DeadLetterReason,
  error: Error,
  parkedKey?: string,
  deadLetterId = failed.backlogId,
): void {
  const { consumer, subject, sequence } = failed;
  telemetry?.deadLettered(consumer, reason);
  runInContext(failed.context, () => {
    const info = infoOf(notifier.handlers.get(consumer) ?? consumer, failed);
    const id = deadLetterId === undefined ? '' : ` with the id ${deadLetterId}`;
    const parked = parkedKey === undefined ? '' : `, and its key ${show(parkedKey)} is parked`;
    const text = `${nameOf(info)} is a dead letter of ${consumer}${id}${parked}, ${reason}`;
    const onDeadLetter = settings.logging?.onDeadLetter;
    notifier.logUnlessHooked(
      { topic: 'dead letter', level: 'error', text, error, fields: { ...fieldsOf(info), reason, deadLetterId } },
      onDeadLetter && (() => onDeadLetter(error, { ...info, reason, deadLetterId })),
    );
    notifier.emit('deadLetter', { consumer, subject, sequence, reason, error });
  });
}

function infoOf(handler: string, message: Known): JetStreamFailureInfo {
  const { consumer, subject, id = messageId(message), stream, sequence, attempt, ordering } = message;
  return { handler, consumer, subject, id, stream, sequence, attempt, ...(ordering && { key: ordering.key }) };
}

function nameOf({ subject, sequence, attempt, id }: JetStreamFailureInfo): string {
  return `${logField(subject)} (sequence ${sequence}, attempt ${attempt}, message id ${logField(id)})`;
}

/** Among the other fields of a log, a bare `id` would not say whose it is. */
function fieldsOf({ id, ...rest }: JetStreamFailureInfo): LogDetails['fields'] {
  return { ...rest, messageId: id };
}
