// An id is a list of parts with dots between them. Each kind of part has its own shape, so two different things never get
// the same id, and an id does not depend on what else is in the document.
import { digest } from '../util/text.js';

const PLAIN = /^[a-z\d][\w-]*$/i;
const MAX_HINT_LENGTH = 40;

/** Returns the part for any text. Text that AsyncAPI does not allow in an id is shortened, and gets a hash. */
export function textPart(text: string): string {
  if (PLAIN.test(text)) return text;
  const hint = (text.match(/[a-z\d]+/gi) ?? []).join('_').slice(0, MAX_HINT_LENGTH);
  return `-${hint}-${hashOf(text)}`;
}

export function parameterPart(name: string): string {
  return `_${/^\w+$/.test(name) ? name : textPart(name)}`;
}

/** Returns the part for a word of the library's own, which must have only letters and digits. */
export function ownPart(word: string): string {
  return `-${word}`;
}

export function hashOf(value: unknown): string {
  return digest(12, JSON.stringify(value));
}

/** Returns a reference to the place in the document that these keys lead to. */
export function refTo(...path: readonly string[]): { $ref: string } {
  const escaped = path.map((key) => encodeURIComponent(key.replaceAll('~', '~0').replaceAll('/', '~1')));
  return { $ref: `#/${escaped.join('/')}` };
}

/** Returns an object with sorted keys, so that the order of controllers and methods does not change the document. */
export function byId<Value>(entries: Iterable<readonly [string, Value]>): Record<string, Value> {
  return Object.fromEntries([...entries].sort(([a], [b]) => (a < b ? -1 : Number(a > b))));
}
