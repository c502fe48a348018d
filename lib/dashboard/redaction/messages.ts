import type { DeadLetterGroup } from '../../admin/groups/types.js';
import type { WaitingRetry } from '../../admin/retries/types.js';
import type { WaitingTimer } from '../../admin/timers.js';
import type { TracedHandler, TracedMessage } from '../../admin/trace/types.js';
import type { DeadLetter } from '../../features/dead-letters/dead-letter.js';
import type { StoredError } from '../../util/error-text.js';
import type { LetterDetail, LetterRow } from '../protocol.js';
import type { Redactor } from './redactor.js';

export async function redactLetter(redactor: Redactor, { data, ...letter }: DeadLetter): Promise<LetterDetail> {
  const { subject, key, error: stored } = letter;
  const headers = [...letter.headers].flatMap(([name, values]) => values.map((each): [string, string] => [name, each]));
  const texts = { subject, key, error: stored.message, stack: stored.stack };
  const { error, stack, ...shown } = await redactor.letter(texts, { headers, bytes: data });
  return { ...letter, ...shown, error: await redactor.error(stored, { error, stack }, { subject }), size: data.length };
}

export async function redactRow(redactor: Redactor, letter: LetterRow): Promise<LetterRow> {
  const { id, consumer, subject, key, reason, attempts, stream, sequence, failedAt, size } = letter;
  const { error: message, ...shown } = await redactor.texts({ subject, key, error: letter.error.message });
  const { error: name } = await redactor.texts({ subject, error: letter.error.name });
  return { id, consumer, reason, attempts, stream, sequence, failedAt, size, ...shown, error: { name, message } };
}

export async function redactGroup(redactor: Redactor, group: DeadLetterGroup): Promise<DeadLetterGroup> {
  const [name, message, pattern] = await Promise.all([
    redactor.text(group.error.name),
    redactor.text(group.error.message),
    redactor.text(group.pattern),
  ]);
  // A pattern has lost its numbers, so a rule that recognises the message can miss the rest of it in the pattern.
  return { ...group, error: { name, message }, pattern: message === group.error.message ? pattern : message };
}

export async function redactRetry(redactor: Redactor, retry: WaitingRetry): Promise<WaitingRetry> {
  const subject = retry.subject ?? undefined;
  const shown = subject === undefined ? {} : await redactor.texts({ subject });
  return { ...retry, ...shown, error: await redactError(redactor, subject, retry.error) };
}

export async function redactTimer(redactor: Redactor, waiting: WaitingTimer): Promise<WaitingTimer> {
  const { subject, id, timer } = waiting;
  const shown = await redactor.texts({ subject, key: id });
  return { ...waiting, subject: shown.subject, id: shown.key, timer: await redactKey(redactor, subject, timer) };
}

export async function redactTraced(redactor: Redactor, message: TracedMessage): Promise<TracedMessage> {
  const { subject } = message;
  const [shown, id, timer, handlers] = await Promise.all([
    redactor.texts({ subject }),
    redactKey(redactor, subject, message.id),
    redactKey(redactor, subject, message.timer),
    Promise.all(message.handlers.map((handler) => redactHandler(redactor, subject, handler))),
  ]);
  return { ...message, ...shown, id, timer, handlers };
}

async function redactHandler(redactor: Redactor, subject: string, handler: TracedHandler): Promise<TracedHandler> {
  const error = handler.error && (await redactError(redactor, subject, handler.error));
  return { ...handler, error, key: await redactKey(redactor, subject, handler.key) };
}

async function redactError(redactor: Redactor, subject: string | undefined, error: StoredError): Promise<StoredError> {
  const shown = await redactor.texts({ subject, error: error.message, stack: error.stack });
  return redactor.error(error, shown, { subject });
}

async function redactKey<None extends null | undefined>(
  redactor: Redactor,
  subject: string,
  key: string | None,
): Promise<string | None> {
  return typeof key === 'string' ? (await redactor.texts({ subject, key })).key : key;
}
