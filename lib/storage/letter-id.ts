import { type Head, keyOf, type Letter } from './letter-box.js';

type Stored = Pick<Letter<Head>, 'head' | 'entry'>;

/** Returns the id by which operators name a dead letter. */
export function letterId({ entry, head }: Stored): string {
  return `${entry}-${keyOf(head).slice(0, 8)}`;
}

/** Returns the id that a backlog entry has as a dead letter while its key is parked. */
export function parkedLetterId(letter: Stored): string {
  return `p${letterId(letter)}`;
}
