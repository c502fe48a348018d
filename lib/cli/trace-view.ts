import type { TracedHandler, TracedMessage } from '../admin/trace/types.js';
import { show } from '../util/text.js';
import { counted } from './output.js';
import { shortened, table, timestamp } from './table.js';

/** Returns a heading for each message, and below it a row for each of its handlers. */
export function traceLines(messages: readonly TracedMessage[]): string[] {
  return messages.flatMap((message, index) => [
    ...(index > 0 ? [''] : []),
    heading(message),
    ...handlerLines(message.handlers).map((line) => `  ${line}`),
  ]);
}

function heading({ subject, stream, sequence, id, storedAt, dueAt, timer, isRemoved }: TracedMessage): string {
  const facts = [
    `${stream} #${sequence}${isRemoved ? ' (removed)' : ''}`,
    `stored ${timestamp(storedAt)}`,
    dueAt && `due ${timestamp(dueAt)}`,
    timer !== undefined && `timer ${show(timer)}`,
    id !== null && `id ${shortened(id)}`,
  ];
  return [subject, ...facts.filter(Boolean)].join('  ');
}

function handlerLines(handlers: readonly TracedHandler[]): string[] {
  if (handlers.length === 0) return ['No handler was found for it.'];
  const rows = handlers.map((handler) => [handler.service, handler.consumer, handler.state, details(handler)]);
  return table(['SERVICE', 'CONSUMER', 'STATE', 'DETAILS'], rows);
}

function details({ deadLetter, reason, key, attempts, nextTryAt, error, detail }: TracedHandler): string {
  const facts = [
    deadLetter && `id ${deadLetter}`,
    reason,
    key !== undefined && `key ${show(key)}`,
    attempts && counted(attempts, 'failed attempt'),
    nextTryAt && `next try ${timestamp(nextTryAt)}`,
    error && shortened(`${error.name}: ${error.message}`),
  ];
  return [facts.filter(Boolean).join(', '), detail].filter(Boolean).join('. ');
}
