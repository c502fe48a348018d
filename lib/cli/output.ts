import { printable } from '../util/text.js';

/** Characters that move a terminal's cursor or reorder its text, and that `printable` and JSON do not escape. */
const UNSAFE = /[\x7f-\x9f\p{Bidi_Control}\p{Zl}\p{Zp}]/gu;

const toEscape = (char: string): string => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`;

export function escaped(text: string): string {
  return printable(text).replace(UNSAFE, toEscape);
}

/** Prints lines to stdout. All text goes through this function, so that it is always escaped. */
export function print(lines: readonly string[]): void {
  process.stdout.write(lines.map((line) => `${escaped(line)}\n`).join(''));
}

/** Prints JSON, on one line unless it is indented. Parsing it returns the original, unescaped value. */
export function printJson(value: object, indent = 0): void {
  process.stdout.write(`${JSON.stringify(value, null, indent).replace(UNSAFE, toEscape)}\n`);
}

/** Prints a line for the operator to stderr, so that it stays out of piped output. */
export function note(line: string): void {
  process.stderr.write(`${escaped(line)}\n`);
}

/** Removes credentials from URLs, because an error repeats a URL that was typed in the wrong place. */
export function withoutUserInfo(text: string): string {
  return text.replace(/(\w+:\/\/)\S*@/g, '$1');
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}
