import { currentContext, runInContext } from '../../util/async-context.js';
import { formatDuration } from '../../util/duration.js';
import type { Context } from '../context.js';
import type { Delivery, Outcome } from '../delivery/delivery.js';
import { type HeldMessage, messageId } from '../delivery/held-message.js';
import type { JetStreamFailureInfo } from './hooks.js';
import { type LogDetails, logField } from './log-entry.js';

/** A held message, or a stored one that failed without a worker holding it. */
export type FailedMessage = Pick<
  Delivery,
  'consumer' | 'subject' | 'headers' | 'stream' | 'sequence' | 'storedAt' | 'attempt'
> &
  Partial<Pick<HeldMessage, 'id' | 'ordering' | 'context'>>;

export function logRetry(
  { notifier, settings }: Context,
  label: string,
  failed: FailedMessage,
  error: Error,
  { delay, spendAttempt }: Outcome & { kind: 'retry' },
): void {
  runInContext(failed.context, () => {
    const info = infoOf(label, failed);
    const free = spendAttempt === false ? ' without using an attempt' : '';
    const text = `${label} failed on ${nameOf(info)}, and is retried in ${formatDuration(delay)}${free}`;
    const onRetry = settings.logging?.onRetry;
    notifier.logUnlessHooked(
      { topic: 'retry', level: 'warn', text, error, fields: { ...fieldsOf(info), delay } },
      onRetry && (() => onRetry(error, { ...info, delay })),
    );
  });
}

/** Logs a handler's timeout. A batch is named by its first message. */
export function logTimeout(
  { notifier }: Context,
  label: string,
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

export function infoOf(handler: string, message: FailedMessage): JetStreamFailureInfo {
  const { consumer, subject, id = messageId(message), stream, sequence, attempt, ordering } = message;
  return { handler, consumer, subject, id, stream, sequence, attempt, ...(ordering && { key: ordering.key }) };
}

export function nameOf({ subject, sequence, attempt, id }: JetStreamFailureInfo): string {
  return `${logField(subject)} (sequence ${sequence}, attempt ${attempt}, message id ${logField(id)})`;
}

/** Renames `id` to `messageId`, because a bare `id` is ambiguous among the other fields of a log. */
export function fieldsOf({ id, ...rest }: JetStreamFailureInfo): LogDetails['fields'] {
  return { ...rest, messageId: id };
}
