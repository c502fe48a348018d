import type { Delivery } from '../../core/delivery/delivery.js';
import { falseOr, type OptionRules } from '../../core/config/option-rules.js';
import type { Route } from '../../core/runtime/route.js';
import type { IdempotencyOptions } from '../idempotency/options.js';
import type { KeyQueuePolicy } from './keys/key-queue-ports.js';
import * as check from '../../util/check.js';
import { type Duration, toMillis } from '../../util/duration.js';
import type { SubjectPattern } from '../../util/subject.js';
import { show } from '../../util/text.js';

/** How a handler's messages are kept in order. */
export interface OrderedOptions {
  /**
   * The ordering key. Messages with the same key run one at a time, in order. Give the name of a subject parameter, a
   * list of such names, or a function of the payload and the context. With a function, one worker runs all keys.
   */
  key: string | readonly string[] | KeyFunction;
  /** How many partitions the keys are split into. At most this many workers can share the keys. Default 16. */
  partitions?: number;
  /**
   * By default the server keeps a partitioned copy of your stream, so that all workers share the keys. With `false`,
   * the handler reads your stream directly: one worker is active, and the others are on standby.
   */
  copy?: boolean;
  /**
   * The size limit of the copy, in bytes. At the limit, further messages wait in your stream. `Infinity` means no limit.
   * Default: a quarter of your stream's size when the copy is created, from 16 MiB to 256 MiB.
   */
  maxBytes?: number;
  /** Orders a key's messages by the `version` that their publishers set, rather than by arrival. */
  versioned?: boolean | VersionedOptions;
  /**
   * What happens to a key when one of its messages is given up. `'park'` (the default) stops the key until a redrive.
   * `'skip'` continues with its next message.
   */
  onExhausted?: 'park' | 'skip';
}

/**
 * Returns a message's ordering key. The type comes from a method, because TypeScript compares a method's parameters
 * loosely. That lets you annotate the payload with any type.
 */
export type KeyFunction = NonNullable<IdempotencyOptions['key']>;

/** Where a key's versions start, and what happens when one is missing. */
export interface VersionedOptions {
  /** A key's first version. Default 1. */
  first?: number;
  /** How long a key waits for a missing version. Default `'30s'`. */
  gapTimeout?: Duration;
  /**
   * What happens after `gapTimeout`. `'park'` (the default) stops the key until a redrive. `'skip'` continues without
   * the missing version.
   */
  onGap?: 'park' | 'skip';
}

/** @internal The handler options that split messages into partitions by key. */
export type KeyedOption = 'ordered' | 'group';

/** @internal A route's `ordered` option, with the defaults applied. */
export interface Ordering extends Omit<KeyQueuePolicy, 'maxHeld' | 'maxHeldByAll'> {
  /** The handler option that this comes from, for messages. */
  readonly option: KeyedOption;
  /** Computes the key. It is `undefined` if the key is the subject's `keyTokens`. */
  readonly key: ((delivery: Delivery) => unknown) | undefined;
  /** Checks the message for `key`, if the handler has a contract. */
  readonly beforeKey?: ((delivery: Delivery) => Promise<void>) | undefined;
  readonly keyTokens: readonly number[];
  readonly partitions: number;
  /** `false` if the handler reads the user's stream directly, as one partition. */
  readonly copy: boolean;
  readonly maxBytes?: number | undefined;
}

/** @internal */
export type OrderableRoute = Route<{ ordered?: Ordering | undefined }>;

/** @internal */
export type OrderedRoute = OrderableRoute & { readonly ordering: Ordering };

const DEFAULT_PARTITIONS = 16;
const MAX_PARTITIONS = 256;
/** A smaller number was probably meant as megabytes or as messages. */
const SMALLEST_MAX_BYTES = 1024 * 1024;

const versioned = check.object({
  first: check.wholeNumber(0),
  gapTimeout: check.duration(1),
  onGap: check.oneOf('park', 'skip'),
});

/** @internal The checks of the fields that say how messages are split. */
export const splitFields = {
  key: check.is(
    "a subject parameter's name, a list of them, or a function",
    (value) =>
      typeof value === 'function' ||
      ([value].flat().length > 0 && [value].flat().every((name) => typeof name === 'string')),
  ),
  partitions: check.wholeNumberUpTo(MAX_PARTITIONS),
  copy: check.is('true or false', (value) => typeof value === 'boolean'),
  maxBytes: check.is(
    `a number of bytes from ${SMALLEST_MAX_BYTES}, or Infinity`,
    (value) => value === Infinity || (Number.isSafeInteger(value) && (value as number) >= SMALLEST_MAX_BYTES),
  ),
};

const checkOrdered = check.object(
  {
    ...splitFields,
    versioned: (value, path) =>
      check.isObject(value)
        ? versioned(value, path)
        : check.is('true, false or { first, gapTimeout, onGap }', () => typeof value === 'boolean')(value, path),
    onExhausted: check.oneOf('park', 'skip'),
  },
  ['key'],
);

/** @internal */
export const orderedRules: OptionRules<{ ordered?: OrderedOptions | false }> = {
  check: falseOr(checkOrdered),
  conflicts: { rateLimit: 'a partition could not move while its messages wait' },
  problems: ({ ordered, bind = false }, pattern) =>
    ordered && pattern ? splitProblems('ordered', ordered, pattern, bind) : [],
};

/** @internal Returns the mistakes in well-formed options: those that depend on the subject or on another option. */
export function splitProblems(
  option: KeyedOption,
  { key, partitions = 1, copy = true, maxBytes }: OrderedOptions,
  pattern: SubjectPattern,
  bind: boolean,
): string[] {
  const unknown = typeof key === 'function' ? [] : [key].flat().filter((name) => !pattern.positions.has(name));
  const known = [...pattern.positions.keys()].join(', ');
  const problems = unknown.map(
    (name) =>
      `\`${option}.key\` names ${show(name)}, but the subject has no such parameter. Write {${name}} in the subject${known && `, or use one that it has: ${known}`}.`,
  );
  if (typeof key === 'function' && partitions > 1) {
    problems.push(
      `the server cannot split by a key that a function computes. Remove \`${option}.partitions\`, or put the key in the subject.`,
    );
  }
  if (!copy && partitions > 1) {
    problems.push(
      `with \`${option}.copy: false\` one worker runs all keys. Remove \`${option}.partitions\`, or \`${option}.copy\`.`,
    );
  }
  if (!copy && maxBytes !== undefined) {
    problems.push(
      `with \`${option}.copy: false\` there is no copy to limit. Remove \`${option}.maxBytes\`, or \`${option}.copy\`.`,
    );
  }
  if (bind) problems.push(`\`${option}\` needs consumers of its own, so it cannot be used with \`bind\`.`);
  if (copy && /(^|\.)\$\d/.test(pattern.filter)) {
    problems.push(
      `\`${option}\` cannot serve a subject with a token such as $1, which the server would take for a placeholder.`,
    );
  }
  return problems;
}

/** @internal */
export function toOrdering(
  {
    key,
    partitions = DEFAULT_PARTITIONS,
    copy = true,
    maxBytes,
    versioned: given,
    onExhausted = 'park',
  }: OrderedOptions,
  pattern: SubjectPattern,
): Omit<Ordering, 'key'> {
  const { first = 1, gapTimeout = '30s', onGap = 'park' } = typeof given === 'object' ? given : {};
  const names = typeof key === 'function' ? [] : [...new Set([key].flat())];
  return {
    option: 'ordered',
    keyTokens: names.map((name) => pattern.positions.get(name)!).sort((a, b) => a - b),
    partitions: copy && names.length > 0 ? partitions : 1,
    copy,
    maxBytes,
    versioned: given ? { first, gapTimeout: toMillis(gapTimeout), onGap } : undefined,
    onExhausted,
  };
}
