import { types } from 'node:util';
import { DAY, DURATION_FORMS, formatDuration, parseDuration } from './duration.js';
import { show } from './text.js';

/** Returns one sentence for each problem with the option at that path. */
export type Check = (value: unknown, path: string) => string[];

/** Node's timers overflow a little above this. */
const LONGEST_TIMER = 24 * DAY;

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function is(expected: string, test: (value: unknown) => boolean): Check {
  return (value, path) => (test(value) ? [] : [`\`${path}\` must be ${expected}, but it is ${show(value)}.`]);
}

/** Like `is`, but the message does not show the value, which may contain credentials. */
export function isSecret(expected: string, test: (value: unknown) => boolean): Check {
  return (value, path) => (test(value) ? [] : [`\`${path}\` must be ${expected}.`]);
}

export const anything: Check = () => [];
export const boolean = is('true or false', (value) => typeof value === 'boolean');
export const callable = is('a function', (value) => typeof value === 'function');

export const natsName = is(
  "a name of at most 200 characters without whitespace, '.', '*', '>', '/' or '\\'",
  (value) => typeof value === 'string' && /^[^\s\p{Cc}.*>/\\]{1,200}$/u.test(value),
);

export function isServiceName(value: unknown): boolean {
  return typeof value === 'string' && /^[\w-]{1,64}$/.test(value);
}

export const codec = isSecret(
  'an object with the synchronous methods encode() and decode(), such as Codecs.text or Codecs.cloudEvents()',
  (value) => {
    if (!isObject(value)) return false;
    const methods = [value.encode, value.decode, value.identify ?? value.decode];
    return methods.every((method) => typeof method === 'function' && !types.isAsyncFunction(method));
  },
);

export function wholeNumber(min: number): Check {
  return is(`a whole number of at least ${min}`, (value) => Number.isSafeInteger(value) && (value as number) >= min);
}

export function wholeNumberUpTo(max: number): Check {
  return is(
    `a whole number from 1 to ${max}`,
    (value) => Number.isInteger(value) && (value as number) >= 1 && (value as number) <= max,
  );
}

export function duration(min = 0, max = LONGEST_TIMER): Check {
  const bounds = `between ${formatDuration(min)} and ${formatDuration(max)}`;
  return (value, path) => {
    const millis = parseDuration(value);
    return millis === undefined
      ? is(DURATION_FORMS, () => false)(value, path)
      : is(bounds, () => millis >= min && millis <= max)(value, path);
  };
}

export function oneOf(...values: string[]): Check {
  return is(`one of ${values.map(show).join(', ')}`, (value) => values.includes(value as string));
}

export function listOf(item: Check): Check {
  return (value, path) =>
    Array.isArray(value)
      ? value.flatMap((entry, index) => item(entry, `${path}[${index}]`))
      : [`\`${path}\` must be an array.`];
}

/** Checks an object of options. An option that is `undefined` counts as left out. */
export function object(fields: Readonly<Record<string, Check>>, required: readonly string[] = []): Check {
  return (value, path) => {
    if (!isObject(value)) {
      return [
        `${path ? `\`${path}\`` : 'The options'} must be an object, such as { ${Object.keys(fields).slice(0, 3).join(', ')} }.`,
      ];
    }
    const given = Object.keys(value).filter((key) => value[key] !== undefined);
    return [...new Set([...required, ...given])].flatMap((key) => {
      const keyPath = path ? `${path}.${key}` : key;
      if (Object.hasOwn(fields, key)) return fields[key]!(value[key], keyPath);
      return [`\`${keyPath}\` is not an option. The options are: ${Object.keys(fields).join(', ')}.`];
    });
  };
}

export function withoutUndefined<T extends object>(value: T | undefined): Partial<T> {
  return Object.fromEntries(Object.entries(value ?? {}).filter(([, entry]) => entry !== undefined)) as Partial<T>;
}
