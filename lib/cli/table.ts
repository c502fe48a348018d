import { escaped } from './output.js';

export type Cell = string | number;

/** Returns the lines of a table, with numbers aligned to the right. */
export function table(titles: readonly string[], rows: readonly (readonly Cell[])[]): string[] {
  // Cells are escaped before they are measured, because escaping changes their width.
  const texts = [titles, ...rows].map((row) => row.map((cell) => escaped(String(cell))));
  const widths = titles.map((_, column) => texts.reduce((most, row) => Math.max(most, row[column]!.length), 0));
  const pad = (text: string, column: number): string =>
    typeof rows[0]?.[column] === 'number' ? text.padStart(widths[column]!) : text.padEnd(widths[column]!);
  return texts.map((row) => row.map(pad).join('  ').trimEnd());
}

/** Shortens free text for a table, where one long cell would push the other columns off the screen. */
export function shortened(text: string, length = 80): string {
  return text.length <= length ? text : `${text.slice(0, length - 1).replace(/\p{Cs}$/u, '')}…`;
}

export function timestamp(time: Date): string {
  return time.toISOString().replace(/\.\d+/, '');
}
