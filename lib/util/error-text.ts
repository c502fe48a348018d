import { types } from 'node:util';
import { formatDuration } from './duration.js';
import { withoutPasswords } from './text.js';
import { bodyOf, fieldOf, itemsOf, render, renderExcept, tryTo, validationLines } from './thrown-value.js';

/** An error as it is stored. */
export interface StoredError {
  /** The error's `name`. */
  name: string;
  /** The error's `message`, followed by what the body of an `RpcException` or an `HttpException` adds to it. */
  message: string;
  /** The stack trace, followed by those of its causes. */
  stack: string;
  /** The `code` of the error or of its body, if it has one. */
  code?: string | number;
  /** The error's `cause`, the `errors` of an `AggregateError`, and their causes: at most 10, outermost first. */
  causes?: { name: string; message: string; code?: string | number }[];
}

/** One error, without its causes. */
export type Described = Omit<StoredError, 'causes'>;

const MAX_CAUSES = 10;
const MAX_NAME_LENGTH = 100;
const MAX_CAUSE_LENGTH = 500;
/** The fields that a stored error already shows separately. */
const SHOWN_ELSEWHERE = ['name', 'message', 'stack', 'code', 'cause', 'errors'];
const ANY_SYMBOL = Symbol('probe');

const revived = new WeakMap<Error, StoredError>();

/** Converts any thrown value to an `Error` whose name and message are strings. Never throws. */
export function toError(thrown: unknown): Error {
  if (!isError(thrown)) {
    const error = new Error(textOf(thrown), { cause: thrown });
    const code = codeOf(thrown);
    return code === undefined ? error : Object.assign(error, { code });
  }
  if (tryTo(() => typeof thrown.name === 'string' && typeof thrown.message === 'string')) return thrown;
  // The copy inherits from the error, so that a `NonRetryableError` remains one.
  const { name, message, stack, code } = describe(thrown);
  const fields = Object.entries({ name, message, stack, code, cause: fieldOf(thrown, 'cause') });
  const copy = new Error();
  for (const [field, value] of fields)
    Object.defineProperty(copy, field, { value, writable: true, configurable: true });
  return Object.setPrototypeOf(copy, thrown) as Error;
}

/** Returns the message of any thrown value. Never throws. */
export function messageOf(thrown: unknown): string {
  return isError(thrown) ? messageWithBody(thrown) : textOf(thrown);
}

/** Returns the error and then its causes as plain data, and never throws. */
export function describeWithCauses(error: Error): [Described, ...Described[]] {
  const found: [Described, ...Described[]] = [describe(error)];
  const seen = new Set<unknown>();
  const visit = (parent: unknown, parentMessage: string): void => {
    // In a cycle of causes, the error that closes the cycle is listed, and its causes are not visited again.
    if (seen.has(parent)) return;
    seen.add(parent);
    for (const cause of causesOf(parent)) {
      if (found.length > MAX_CAUSES || seen.size > 2 * MAX_CAUSES) return;
      const described = describe(cause);
      // `toError` keeps a value that is not an error as the cause, and copies its message. That cause adds nothing.
      if (isError(cause) || described.message !== parentMessage || described.stack) found.push(described);
      visit(cause, described.message);
    }
  };
  visit(error, isError(error) ? textOf(error) : found[0].message);
  return found;
}

/**
 * Returns the error as plain data whose JSON fits in `maxBytes`, without the passwords of its URLs. The stack is cut
 * first, and the message last.
 */
export function storeError(error: Error, maxBytes: number): StoredError {
  const stored = { ...(revived.get(error) ?? toStored(describeWithCauses(error).map(redacted))) };
  const isTooLarge = (value: unknown): boolean => Buffer.byteLength(JSON.stringify(value)) > maxBytes;
  const half = (text: string): string => text.slice(0, Math.min(maxBytes, text.length >> 1));
  // A message that is too large by itself is cut to a quarter of the limit, to leave room for the other fields.
  if (isTooLarge(stored.message)) stored.message = stored.message.slice(0, maxBytes >> 2);
  while (stored.stack && isTooLarge(stored)) stored.stack = half(stored.stack);
  while (stored.causes && isTooLarge(stored)) {
    if (stored.causes.length > 1) stored.causes = stored.causes.slice(0, -1);
    else delete stored.causes;
  }
  for (const field of ['message', 'name'] as const) {
    while (stored[field] && isTooLarge(stored)) stored[field] = half(stored[field]);
  }
  if (isTooLarge(stored)) delete stored.code;
  return stored;
}

/** Turns a stored error into an `Error`, which `storeError` turns back into the same data. */
export function reviveError(stored: StoredError): Error {
  const error = Object.assign(new Error(), stored);
  revived.set(error, stored);
  return error;
}

export function timeoutError(timeout: number): Error {
  const error = new Error(`The handler ran past its timeout of ${formatDuration(timeout)}`);
  return Object.assign(error, { name: 'TimeoutError' });
}

function redacted(error: Described): Described {
  return { ...error, message: withoutPasswords(error.message), stack: withoutPasswords(error.stack) };
}

function toStored(chain: Described[]): StoredError {
  const [error, ...causes] = chain;
  const stacks = chain.map(({ name, message, stack }, index) => {
    // A stack starts with the message, and a long one would crowd out the frames.
    const short = message.slice(0, MAX_CAUSE_LENGTH);
    if (!stack) return index === 0 ? '' : `${name}: ${short}`;
    return stack.includes('\n    at ') ? stack.replace(message, () => short) : stack;
  });
  const summaries = causes.map(({ name, message, code }) => ({
    name,
    message: message.slice(0, MAX_CAUSE_LENGTH),
    ...(code !== undefined && { code }),
  }));
  return { ...error!, stack: stacks.join('\nCaused by: '), ...(causes.length > 0 && { causes: summaries }) };
}

/** Returns true for an error, but false for a proxy that throws on the checks that the transport makes of errors. */
function isError(value: unknown): value is Error {
  return tryTo(() => (value instanceof Error || types.isNativeError(value)) && !(ANY_SYMBOL in value)) ?? false;
}

function describe(value: unknown): Described {
  const name = fieldOf(value, 'name');
  const stack = fieldOf(value, 'stack');
  const code = codeOf(value);
  return {
    name: typeof name === 'string' ? name.slice(0, MAX_NAME_LENGTH) : 'Error',
    message: messageOf(value),
    stack: typeof stack === 'string' ? stack : '',
    ...(code !== undefined && { code }),
  };
}

/** Returns the value's own message, without the body of a Nest exception. */
function textOf(value: unknown): string {
  const message = typeof value === 'string' ? value : fieldOf(value, 'message');
  return typeof message === 'string' ? message : render(value);
}

function messageWithBody(error: Error): string {
  const given = fieldOf(error, 'message') ?? '';
  const message = typeof given === 'string' ? given : render(given);
  const body = bodyOf(error);
  const more = body === undefined ? (message ? undefined : insteadOfMessage(error)) : detailsOfBody(body, message);
  return [message, more].filter(Boolean).join(': ');
}

/**
 * Describes an error with no message. Node's has only `errors` when a host refuses connections on several addresses.
 */
function insteadOfMessage(error: Error): string | undefined {
  const inner = itemsOf(fieldOf(error, 'errors'), MAX_CAUSES).map(textOf);
  return inner.length > 0 ? inner.join('; ') : renderExcept(error, SHOWN_ELSEWHERE);
}

function detailsOfBody(body: unknown, message: string): string | undefined {
  if (body === message || isError(body)) return undefined;
  const lines = validationLines(body);
  if (lines.length > 0) return lines.join('; ');
  if (fieldOf(body, 'message') !== message) return render(body);
  // Nest's own bodies repeat the kind of exception in these fields.
  const isNestBody = fieldOf(body, 'statusCode') !== undefined && typeof fieldOf(body, 'error') === 'string';
  const repeated = [...(isNestBody ? ['error'] : []), ...(fieldOf(body, 'status') === 'error' ? ['status'] : [])];
  return renderExcept(body, ['message', 'code', 'statusCode', ...repeated]);
}

function codeOf(value: unknown): string | number | undefined {
  const code = fieldOf(value, 'code') ?? fieldOf(bodyOf(value), 'code');
  if (typeof code === 'string') return code.slice(0, MAX_NAME_LENGTH);
  return Number.isFinite(code) ? (code as number) : undefined;
}

function causesOf(value: unknown): unknown[] {
  const aggregated = itemsOf(fieldOf(value, 'errors'), MAX_CAUSES);
  // Outside an `AggregateError`, `errors` may list invalid fields with their values, so only real errors count.
  const inner = fieldOf(value, 'name') === 'AggregateError' ? aggregated : aggregated.filter(isError);
  const causes = [fieldOf(value, 'cause'), ...[bodyOf(value)].filter(isError), ...inner];
  return [...new Set(causes)].filter((cause) => cause !== undefined && cause !== null);
}
