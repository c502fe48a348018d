import { withoutPasswords } from '../../util/text.js';

/** Stands for an id or a number. */
export const MASK = '…';
/** Only this much of a pattern counts, because a long message is cut when it is stored, and so ends anywhere. */
const MAX_LENGTH = 2000;

// Error texts can hold a payload. So each expression has bounded repeats, or consumes a run without going back over it.
const MAYBE_EMAIL = /[\p{L}\p{N}_.+%-]+(@[\p{L}\p{N}_-]+(?:\.[\p{L}\p{N}_-]+)+)?/gu;
const UUID = /(?<![a-z\d])[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}/gi;
const MAYBE_IPV6 = /(?<![\w:])[\da-f]{0,4}(?::[\da-f]{0,4}){2,8}(?!\w)/gi;
const JOINED_PARTS = /[\w-]+/g;
const PART = /[a-z\d]+/gi;
const WORD = /[A-Z]{2,}(?![a-z])|[A-Z]?[a-z]+|[A-Z]/g;
const WEEKDAY = '(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?';
const MONTH =
  '(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)';
const DATE_IN_WORDS = new RegExp(`(?:\\b${WEEKDAY},? )?(?:…[ -])?\\b${MONTH},?[ -]…|… [AP]M\\b`, 'g');
const SIGN = /(?<![\w…])[-+]…/g;
const RUN_OF_MASKS = /…(?:[-+_.,:/ '"]{0,4}…)+/g;

/**
 * Returns the text with `…` in place of each id, number, time and address. Group ids are built from the result, so a
 * change here changes them.
 */
export function errorPattern(text: string): string {
  // Earlier releases stored errors with the passwords of URLs.
  return withoutPasswords(text)
    .replace(MAYBE_EMAIL, (run, domain: string | undefined) => (domain ? MASK : run))
    .replace(UUID, MASK)
    .replace(MAYBE_IPV6, (run) => (/\d/.test(run) ? MASK : run))
    .replace(JOINED_PARTS, maskParts)
    .replace(DATE_IN_WORDS, MASK)
    .replace(SIGN, MASK)
    .replace(RUN_OF_MASKS, MASK)
    .slice(0, MAX_LENGTH);
}

/** Masks the parts of a token such as `ord_8f3KqZ` or `user-42-locked`. */
function maskParts(token: string): string {
  // An id in Base64url has `-` and `_` anywhere, which leaves parts that are too short to tell by themselves.
  const isOneId = token.length >= 20 && !/^[a-z]{2,}[_-]/.test(token) && isRandomCase(token);
  if (isOneId) return MASK;
  return token.replace(PART, (part, at: number) => maskPart(part, token[at - 1] === '_'));
}

function maskPart(part: string, hasPrefix: boolean): string {
  if (!/\d/.test(part)) {
    const isHex = /^(?:[a-f]{8,}|[A-F]{8,})$/.test(part);
    return isHex || (part.length >= (hasPrefix ? 6 : 16) && isRandomCase(part)) ? MASK : part;
  }
  if (/^(?:0x[\da-f]+|[\da-f]{6,})$/i.test(part)) return MASK;
  const isShortName = !hasPrefix && /^[a-z]{1,3}\d+$/i.test(part);
  return isShortName || isWordsWithNumber(part) ? part.replace(/\d+/, MASK) : MASK;
}

/** Returns true for `order42` and `S3ServiceException`, whose words tell errors apart. */
function isWordsWithNumber(part: string): boolean {
  if (part.match(/\d+/g)!.length > 1) return false;
  const words = part.match(WORD) ?? [];
  const letters = words.join('');
  const vowels = letters.replace(/[^aeiouy]/gi, '').length;
  return words.length > 0 && letters.length >= 4 * words.length && 4 * vowels >= letters.length;
}

/** Returns true if the case changes too often for camel case. */
function isRandomCase(text: string): boolean {
  const words = text.match(WORD) ?? [];
  const capitals = text.replace(/[^A-Z]/g, '').length;
  const scraps = words.filter(({ length }) => length <= 2).length;
  return /[a-z]/.test(text) && 10 * capitals >= 3 * text.length && scraps >= 2 && 3 * scraps >= words.length;
}
