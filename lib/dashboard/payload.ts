import { isUtf8 } from 'node:buffer';
import type { LetterDetail } from './protocol.js';

export type ShownPayload = LetterDetail['payload'];

/** The most characters of a payload that are sent to the page. */
const MAX_LENGTH = 256 * 1024;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/g;

export const HIDDEN_PAYLOAD: ShownPayload = { format: 'hidden', text: '', isCut: false };

export function showBytes(bytes: Uint8Array): ShownPayload {
  const text = decode(bytes);
  if (text === undefined) return cut('binary', Buffer.from(bytes.subarray(0, MAX_LENGTH / 2 + 1)).toString('hex'));
  return isJson(text) ? showJson(text) : showText(text);
}

export function showText(text: string): ShownPayload {
  return cut('text', text);
}

/** Indents valid JSON without parsing it, so that numbers keep their digits and repeated names stay visible. */
export function showJson(json: string): ShownPayload {
  let text = '';
  let depth = 0;
  const newLine = (change: number): string => `\n${'  '.repeat((depth += change))}`;
  for (const [token] of json.matchAll(JSON_TOKEN)) {
    if (token === '{' || token === '[') text += token + newLine(1);
    else if (token === '}' || token === ']') text += newLine(-1) + token;
    else if (token === ',') text += token + newLine(0);
    else if (token === ':') text += ': ';
    else text += token.startsWith('"') ? token : token.replace(/\s+/, '');
    if (text.length > MAX_LENGTH) break;
  }
  return cut('json', text);
}

/** Returns `undefined` if the bytes are not JSON. An integer that a number would round becomes a string. */
export function parsePayload(bytes: Uint8Array): unknown {
  const text = decode(bytes);
  if (text === undefined || !isJson(text)) return undefined;
  const isTooLarge = (token: string): boolean => /^-?\d{16,}$/.test(token) && !Number.isSafeInteger(Number(token));
  return JSON.parse(text.replace(JSON_TOKEN, (token) => (isTooLarge(token) ? `"${token}"` : token)));
}

/** The decoder drops a byte order mark. */
function decode(bytes: Uint8Array): string | undefined {
  return isUtf8(bytes) ? new TextDecoder().decode(bytes) : undefined;
}

function isJson(text: string): boolean {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

function cut(format: ShownPayload['format'], text: string): ShownPayload {
  const isCut = text.length > MAX_LENGTH;
  return { format, text: isCut ? text.slice(0, MAX_LENGTH).replace(/[\ud800-\udbff]$/, '') : text, isCut };
}
