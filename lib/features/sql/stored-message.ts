import { type HeaderEntries, headersFrom, type MessageHeaders } from '../../broker/headers.js';
import { listOf, pair, parse, text } from '../../util/shape.js';
import { fromStored } from './stored-text.js';

const HEADERS = listOf(pair(text, listOf(text)));

// Anyone with access to the database can edit a row. These errors never quote the column, which may hold credentials.

/** Throws if the column is corrupt. */
export function readSubject(stored: string): string {
  try {
    return fromStored(stored);
  } catch {
    throw new Error('its `subject` column is corrupt');
  }
}

/** Throws if the column is corrupt. */
export function readHeaders(stored: string): MessageHeaders {
  const entries = parse<HeaderEntries>(stored, HEADERS);
  if (!entries) throw new Error('its `headers` column is corrupt');
  return headersFrom(entries);
}

/** Decodes stored text for error messages and listings. Corrupt text is returned unchanged. */
export function shownText(stored: string): string {
  return parse<string>(`"${stored}"`, text) ?? stored;
}
