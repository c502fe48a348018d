import { show } from './text.js';

// The server drops a connection whose protocol line exceeds 4 KB, and that line also contains a reply subject.
const MAX_SUBJECT_BYTES = 2048;
const PARAMETER = /^\{([A-Za-z_$][\w$]*)\}$/;

function tokenProblem(subject: unknown): string | undefined {
  if (typeof subject !== 'string' || subject === '') return 'it must be a non-empty string';
  if (/[\s\p{Cc}]/u.test(subject)) return 'it contains whitespace or a control character';
  if (/^\.|\.\.|\.$/.test(subject)) return 'it has an empty token';
  if (Buffer.byteLength(subject) > MAX_SUBJECT_BYTES) return `it is longer than ${MAX_SUBJECT_BYTES} bytes`;
  return undefined;
}

/** Returns why the subject is invalid for a publish, or `undefined` if it is valid. */
export function publishSubjectProblem(subject: string): string | undefined {
  return tokenProblem(subject) ?? (/(^|\.)[*>](\.|$)/.test(subject) ? 'it contains a wildcard' : undefined);
}

/** Returns why the filter is invalid, or `undefined` if it is valid. */
export function filterProblem(filter: string): string | undefined {
  const problem = tokenProblem(filter);
  if (problem) return problem;
  const tokens = filter.split('.');
  if (tokens.slice(0, -1).includes('>')) return "'>' must be the last token";
  const mixed = tokens.find((token) => token.length > 1 && /[*>]/.test(token));
  return mixed && `a wildcard must be a whole token, but it is part of ${show(mixed)}`;
}

/** Returns true if one of the subject's tokens is written like a parameter, as `{name}`. */
export function hasParameter(subject: string): boolean {
  return subject.includes('{') && subject.split('.').some((token) => PARAMETER.test(token));
}

/** Returns true if some subject matches both filters. */
export function overlaps(first: string, second: string): boolean {
  const a = first.split('.');
  const b = second.split('.');
  for (let i = 0; i < a.length && i < b.length; i++) {
    if (a[i] === '>' || b[i] === '>') return true;
    if (a[i] !== b[i] && a[i] !== '*' && b[i] !== '*') return false;
  }
  return a.length === b.length;
}

/** Returns true if every subject that matches `inner` also matches `outer`. */
export function covers(outer: string, inner: string): boolean {
  const a = outer.split('.');
  const b = inner.split('.');
  for (let i = 0; i < a.length && i < b.length; i++) {
    if (a[i] === '>') return true;
    if (b[i] === '>' || (a[i] !== '*' && a[i] !== b[i])) return false;
  }
  return a.length === b.length;
}

/** Merges two lists of filters, leaving out each filter that one in the other list covers. */
export function widen(existing: readonly string[], wanted: readonly string[]): string[] {
  const added = wanted.filter((filter) => !existing.some((old) => covers(old, filter)));
  return [...existing.filter((old) => !added.some((filter) => covers(filter, old))), ...added];
}

/** A handler's subject, in which `{name}` is a named `*`. */
export class SubjectPattern {
  /** The subject for the server, with `*` in place of each parameter. */
  readonly filter: string;
  /** The position of each parameter's token, counted from 0. */
  readonly positions = new Map<string, number>();
  private readonly matcher: RegExp;

  /** @throws TypeError with the reason, when the template is malformed. */
  constructor(readonly template: string) {
    const problem = filterProblem(template);
    if (problem) throw new TypeError(problem);
    const tokens = template.split('.').map((token, position) => this.readToken(token, position));
    this.filter = tokens.join('.');
    const sources = tokens.map((token) =>
      token === '*' ? '[^.]+' : token === '>' ? '.+' : token.replace(/[^\w]/gu, escapeCodePoint),
    );
    this.matcher = new RegExp(`^${sources.join('\\.')}$`, 'su');
  }

  matches(subject: string): boolean {
    return this.matcher.test(subject);
  }

  params(subject: string): Record<string, string> {
    const tokens = subject.split('.');
    return Object.fromEntries(Array.from(this.positions, ([name, position]) => [name, tokens[position] ?? '']));
  }

  private readToken(token: string, position: number): string {
    if (/^:[A-Za-z_]\w*$/.test(token)) throw new TypeError(`a parameter is written {${token.slice(1)}}, not ${token}`);
    if (!/[{}]/.test(token)) return token;
    const name = PARAMETER.exec(token)?.[1];
    if (!name)
      throw new TypeError(`a parameter must be a whole token such as {orderId}, but the token is ${show(token)}`);
    if (this.positions.has(name)) throw new TypeError(`the parameter {${name}} appears twice`);
    this.positions.set(name, position);
    return '*';
  }
}

function escapeCodePoint(char: string): string {
  return `\\u{${char.codePointAt(0)!.toString(16)}}`;
}
