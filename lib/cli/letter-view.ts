import { isUtf8 } from 'node:buffer';
import type { DeadLetterFilter } from '../admin/selection.js';
import type { DeadLetter } from '../features/dead-letters/dead-letter.js';
import { show } from '../util/text.js';
import { counted } from './output.js';
import { shortened, table, timestamp } from './table.js';

export function noLettersFound({ group, key }: DeadLetterFilter): string {
  if (group) return `No dead letters found in the group ${group}. \`dlq groups\` lists the groups that have some.`;
  if (key !== undefined) return `No dead letters found for the key ${show(key)}. \`status\` lists the parked keys.`;
  return 'No dead letters found.';
}

export function letterJson({ headers, data, ...letter }: DeadLetter): object {
  return { ...letter, headers: Object.fromEntries(headers), ...payloadOf(data) };
}

export function letterTable(letters: readonly DeadLetter[]): string[] {
  const hasKeys = letters.some(({ key }) => key !== undefined);
  return table(
    ['ID', 'FAILED', 'CONSUMER', 'SUBJECT', ...(hasKeys ? ['KEY'] : []), 'REASON', 'ATTEMPTS', 'ERROR'],
    letters.map(({ id, failedAt, consumer, subject, key = '-', reason, attempts, error }) => [
      ...[id, timestamp(failedAt), consumer, shortened(subject)],
      ...(hasKeys ? [shortened(key)] : []),
      ...[reason, attempts, shortened(error.message)],
    ]),
  );
}

export function letterLines(letter: DeadLetter): string[] {
  const { id, consumer, subject, key, stream, sequence, failedAt, reason, attempts, error } = letter;
  const { data, encoding } = payloadOf(letter.data);
  const headers = [...letter.headers].flatMap(([name, values]) => values.map((value) => `${name}: ${value}`));
  return [
    `Id:        ${id}`,
    `Consumer:  ${consumer}`,
    `Subject:   ${subject}`,
    ...(key === undefined ? [] : [`Key:       ${key}`]),
    `Stream:    ${stream}, sequence ${sequence}`,
    `Failed:    ${failedAt.toISOString()}`,
    `Reason:    ${reason}`,
    `Attempts:  ${attempts}`,
    `Error:     ${error.name}: ${error.message}`,
    ...(error.code === undefined ? [] : [`Code:      ${error.code}`]),
    ...block('Stack', error.stack ? error.stack.split('\n') : []),
    ...block('Headers', headers),
    ...block(`Payload (${counted(letter.data.length, 'byte')}, ${encoding})`, data.split('\n')),
  ];
}

/** The lines are indented, so that a line in a payload cannot look like one of the dead letter's fields. */
function block(title: string, lines: readonly string[]): string[] {
  return lines.length > 0 ? ['', `${title}:`, ...lines.map((line) => `  ${line}`)] : [];
}

function payloadOf(bytes: Uint8Array): { encoding: 'utf8' | 'base64'; data: string } {
  const encoding = isUtf8(bytes) ? 'utf8' : 'base64';
  return { encoding, data: Buffer.from(bytes).toString(encoding) };
}
